"""Build a graph of a task's steps. Workflows declare no graph, so it is inferred from the run."""

from dataclasses import dataclass
from datetime import datetime

from resilience import step_paths
from resilience.access.actors import Actor
from resilience.authoring.json_schemas import stored_json
from resilience.db.models import Checkpoint, Effect
from resilience.monitoring.data_lineage import Lineage
from resilience.monitoring.effect_list import entries
from resilience.monitoring.task_detail import INLINE_OUTPUT_BYTES, Step, TaskDetail, show_task
from resilience.tasks import checkpoints

MOST_NODES = 40
# Values are compared for only this many of the first and last calls of each node.
_FIRST, _LAST = 3, 1
_WORST_FIRST = ("failed", "held", "running", "waiting", "queued", "degraded", "succeeded")


@dataclass(frozen=True)
class Node:
    """All the calls that the workflow function made to one agent, tool or child workflow."""

    name: str
    kind: str
    calls: int
    # The worst status among the calls, and the path of a call that has it.
    status: str
    path: str


@dataclass(frozen=True)
class Edge:
    """An arrow from one node to a later one."""

    source: str
    target: str
    # Whether the source's output was found in the target's input. If not, the target only ran next.
    is_observed: bool


@dataclass(frozen=True)
class Graph:
    """The top-level steps of a task, and how data flowed between them."""

    # In the order of their first calls. Every edge points forward, and may start at `@input`.
    nodes: list[Node]
    edges: list[Edge]
    nodes_left_out: int


def show_graph(actor: Actor, task_id: str | int) -> Graph:
    """Load a task and return its graph."""
    return graph_of(show_task(actor, task_id, step_outputs=False))


def graph_of(task: TaskDetail) -> Graph:
    """Return the graph of a task that is already loaded."""
    calls_by_name: dict[str, list[Step]] = {}
    inside = "/"
    for step in task.steps:
        if not step.path.startswith(inside):
            inside = f"{step.path}/"
            if step.status != "unreached" and step.kind != "saga":
                calls_by_name.setdefault(step.name or step_paths.name_of(step.path), []).append(
                    step
                )
    shown = dict(list(calls_by_name.items())[:MOST_NODES])
    nodes = [_node(name, steps) for name, steps in shown.items()]
    return Graph(nodes, _edges(task, shown), len(calls_by_name) - len(shown))


def _node(name: str, steps: list[Step]) -> Node:
    by_status = {"degraded" if step.degraded else step.status: step for step in reversed(steps)}
    status = next((one for one in _WORST_FIRST if one in by_status), next(iter(by_status)))
    return Node(name, steps[0].kind, len(steps), status, by_status[status].path)


def _edges(task: TaskDetail, calls_by_name: dict[str, list[Step]]) -> list[Edge]:
    samples = {
        step.path: name
        for name, steps in calls_by_name.items()
        for step in steps[:_FIRST] + steps[-_LAST:]
    }
    chosen = {"task_id": int(task.id), "path__in": list(samples)}
    latest = checkpoints.only_latest(Checkpoint.objects.filter(**chosen))
    records = list(checkpoints.records(latest, output_up_to=INLINE_OUTPUT_BYTES))
    inputs = zip(records, checkpoints.inputs_of(records), strict=True)
    values = [(one.path, given, one.output) for one, given in inputs]
    sent = entries(Effect.objects.filter(**chosen, kind="tool"))
    values += [(one.path, stored_json(one.arguments), one.output) for one in sent]
    lineage, edges, ended = Lineage(), [], dict[str, datetime]()
    lineage.note(step_paths.INPUT, task.input)
    for name, steps in calls_by_name.items():
        own = [(given, output) for path, given, output in values if samples[path] == name]
        sources = {source for given, _ in own for source in lineage.sources(given)}
        attempts = steps[0].attempts
        earlier = [n for n, end in ended.items() if not attempts or end <= attempts[0].started_at]
        # Nearly every step uses the task's input, so only the first steps get an edge from it.
        if earlier:
            sources.discard(step_paths.INPUT)
        edges += [Edge(source, name, True) for source in sorted(sources)]
        if not sources:
            edges.append(Edge(earlier[-1] if earlier else step_paths.INPUT, name, False))
        for _, output in own:
            lineage.note(name, stored_json(output))
        if attempts and attempts[-1].ended_at:
            ended[name] = attempts[-1].ended_at
    return edges
