"""The targets in force."""

from resilience.policy.measuring import EVERYTHING
from resilience.policy.objectives import OBJECTIVES, Goal
from resilience.store.models import Definition, Target


class Goals:
    """A scope's own; or else what is set for everything; or else the usual one."""

    def __init__(self) -> None:
        rows = Target.objects.values_list("scope", "objective", *Goal._fields)
        self.own = {(row[0], row[1]): Goal._make(row[2:]) for row in rows}

    def of(self, scope: str, objective: str) -> Goal:
        # A task's success or latency is another thing than a step's, so agents inherit neither.
        inherits = OBJECTIVES[objective].marked_by or not scope.startswith("agent:")
        general = self.own.get((EVERYTHING, objective)) if inherits else None
        return self.own.get((scope, objective)) or general or OBJECTIVES[objective].usual

    @property
    def need_latency(self) -> bool:
        return any(name == "latency" and goal.target for (_, name), goal in self.own.items())


def scope_of(kind: str, name: str) -> str:
    return f"{'workflow' if kind == 'workflow' else 'agent'}:{name}"


def teams_by_scope() -> dict[str, str]:
    published = Definition.objects.order_by("published_at").values_list("kind", "name", "team")
    latest = {scope_of(kind, name): team for kind, name, team in published}
    return {scope: team for scope, team in latest.items() if team}
