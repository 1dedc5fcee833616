"""The one search box."""

from dataclasses import dataclass

from resilience.operations.actors import Actor, Role
from resilience.operations.tasks import TaskSummary, list_tasks
from resilience.policy.checks import check_label
from resilience.store.models import Definition, Dependency

_SHOWN = 20


@dataclass(frozen=True)
class Named:
    # `workflow`, `agent`, `tool` or `dependency`.
    kind: str
    name: str


@dataclass(frozen=True)
class Found:
    # By id, trace id, subject or key, the newest first.
    tasks: list[TaskSummary]
    has_more_tasks: bool
    # Whatever has the text in its name.
    names: list[Named]


def find(actor: Actor, text: str) -> Found:
    actor.require(Role.VIEWER)
    text = check_label("search", text).strip()
    tasks = list_tasks(actor, search=text, limit=_SHOWN)
    published = Definition.objects.filter(
        name__icontains=text, kind__in=("workflow", "agent", "tool")
    )
    names = set(published.values_list("kind", "name"))
    names |= {
        ("dependency", name)
        for (name,) in Dependency.objects.filter(name__icontains=text).values_list("name")
    }
    ranked = sorted(names, key=lambda one: (len(one[1]), one))[:_SHOWN]
    return Found(tasks.results, tasks.next is not None, [Named(*one) for one in ranked])
