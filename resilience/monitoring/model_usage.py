"""What calls to models have used."""

from dataclasses import dataclass

from django.db.models import Count, QuerySet, Sum

from resilience import step_paths
from resilience.db.models import ModelCall

_SUMS = {
    "calls": Count("id"),
    "read": Sum("input_tokens", default=0),
    "written": Sum("output_tokens", default=0),
    "paid": Sum("cost"),
}


@dataclass(frozen=True)
class Usage:
    """Of every call to a model, whether or not its answer was kept."""

    calls: int
    input_tokens: int
    output_tokens: int
    # Of the models that have a price.
    cost: float | None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [one.cost for one in (self, other) if one.cost is not None]
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )


UNUSED = Usage(0, 0, 0, None)


def usage_of(calls: QuerySet[ModelCall]) -> Usage:
    return Usage(*calls.aggregate(**_SUMS).values())


def usage_by_path(task_id: int) -> dict[str, Usage]:
    """A step's includes that of the steps inside it. The whole task's is under ""."""
    found: dict[str, Usage] = {}
    for path, *sums in (
        ModelCall.objects.filter(task_id=task_id).values_list("path").annotate(**_SUMS)
    ):
        for place in {path, *step_paths.ancestors(path), ""}:
            found[place] = found.get(place, UNUSED) + Usage(*sums)
    return found
