"""The console's search box: find tasks, workflows, agents, tools and dependencies."""

from dataclasses import dataclass

from resilience.access.actors import Actor, Role
from resilience.db.models import Definition, Dependency
from resilience.monitoring.task_list import TaskSummary, list_tasks
from resilience.validation import check_label

_RESULTS_SHOWN = 20


@dataclass(frozen=True)
class NameMatch:
    """A workflow, agent, tool or dependency that a search found."""

    # `workflow`, `agent`, `tool` or `dependency`.
    kind: str
    name: str


@dataclass(frozen=True)
class SearchResults:
    """The results of a search."""

    # The tasks with this id, trace id, subject or key, the newest first.
    tasks: list[TaskSummary]
    has_more_tasks: bool
    # The workflows, agents, tools and dependencies whose names contain the text.
    names: list[NameMatch]


def find(actor: Actor, text: str) -> SearchResults:
    """Search for tasks by id, trace id, subject or key, and for other things by name."""
    actor.require(Role.VIEWER)
    text = check_label("search", text).strip()
    tasks = list_tasks(actor, search=text, limit=_RESULTS_SHOWN)
    published = Definition.objects.filter(
        name__icontains=text, kind__in=("workflow", "agent", "tool")
    )
    names = set(published.values_list("kind", "name"))
    names |= {
        ("dependency", name)
        for (name,) in Dependency.objects.filter(name__icontains=text).values_list("name")
    }
    ranked = sorted(names, key=lambda one: (len(one[1]), one))[:_RESULTS_SHOWN]
    return SearchResults(tasks.results, tasks.next is not None, [NameMatch(*one) for one in ranked])
