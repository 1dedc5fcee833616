"""The quarterly report: how each team did against its objectives."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from resilience.access.actors import Actor, Role
from resilience.db.database import now
from resilience.errors import InvalidValue
from resilience.monitoring.csv_export import as_csv
from resilience.slos import dashboards, rollups
from resilience.slos.objectives import OBJECTIVES, state_of
from resilience.slos.rollups import TargetLookup
from resilience.slos.task_counts import EVERYTHING
from resilience.time_windows import DAY

_QUARTERS = 4


@dataclass(frozen=True)
class QuarterResult:
    """One objective's result in one quarter."""

    quarter: str
    is_over: bool
    state: str
    good: int
    events: int
    actual: float | None
    p95_seconds: float | None


@dataclass(frozen=True)
class ReportLine:
    """One line of the report: one objective in one scope, with its result in each quarter."""

    scope: str
    objective: str
    title: str
    # The target and the limit on duration as they are set now, not as they were in each quarter.
    target: float
    seconds: float | None
    # The oldest first.
    quarters: list[QuarterResult]
    # Whether the target was missed in both of the last two finished quarters.
    missed_twice: bool


@dataclass(frozen=True)
class Report:
    """The quarterly report: the quarters' names, and a line for each scope and objective."""

    quarters: list[str]
    lines: list[ReportLine]


def quarterly_report(actor: Actor, *, quarter: str = "", team: str = "") -> Report:
    """Return the report for four calendar quarters in UTC.

    The last is the current quarter, or the one that `quarter` names, such as 2027-Q1.
    """
    actor.require(Role.VIEWER)
    dashboards.catch_up()
    last, moment = _number_of(quarter), now().timestamp()
    spans = {
        _name_of(n): (_start_of(n), _start_of(n + 1)) for n in range(last - _QUARTERS + 1, last + 1)
    }
    teams = [
        one for one in dashboards.known_scopes() if one == EVERYTHING or one.startswith("team:")
    ]
    scopes, targets = [dashboards.check_scope(f"team:{team}")] if team else teams, TargetLookup()
    read = rollups.read(
        DAY, _start_of(last - _QUARTERS + 1), scopes, with_latency=targets.need_latency
    )
    lines = []
    for scope in scopes:
        sums = {name: rollups.summed(read[scope], *span) for name, span in spans.items()}
        for name, objective in OBJECTIVES.items():
            if (spec := targets.of(scope, name)).target is None:
                continue
            results = [
                QuarterResult(
                    one,
                    spans[one][1] <= moment,
                    state_of(share, spec.target),
                    share.good,
                    share.events,
                    share.actual,
                    dashboards.p95_of(name, sums[one]),
                )
                for one in spans
                for share in [objective.share(sums[one], spec)]
            ]
            twice = [one.state for one in results if one.is_over][-2:] == ["missed"] * 2
            lines.append(
                ReportLine(scope, name, objective.title, spec.target, spec.seconds, results, twice)
            )
    return Report(list(spans), lines)


def report_as_csv(report: Report) -> str:
    """Return the report as CSV, with a row for each line and quarter."""
    header = (
        "scope",
        "objective",
        "target",
        "seconds",
        "missed_twice",
        *QuarterResult.__annotations__,
    )
    rows = (
        (
            line.scope,
            line.objective,
            line.target,
            line.seconds,
            line.missed_twice,
            *vars(one).values(),
        )
        for line in report.lines
        for one in line.quarters
    )
    return as_csv([header, *rows])


def _number_of(quarter: str) -> int:
    """Return a quarter's number since the year 0. With no year, `Q4` is the latest such quarter."""
    text, current = quarter.strip().upper(), now().year * 4 + (now().month - 1) // 3
    if not text:
        return current
    if found := re.fullmatch(r"Q([1-4])", text):
        return current - (current - int(found[1]) + 1) % 4
    year, number = r"(?P<year>2[0-9]{3})", r"Q(?P<number>[1-4])"
    if found := re.fullmatch(f"{year}[- ]?{number}", text) or re.fullmatch(
        f"{number}[- ]?{year}", text
    ):
        return int(found["year"]) * 4 + int(found["number"]) - 1
    raise InvalidValue("Write the quarter like 2027-Q1.").at("quarter")


def _name_of(number: int) -> str:
    return f"{number // 4}-Q{number % 4 + 1}"


def _start_of(number: int) -> float:
    return datetime(number // 4, number % 4 * 3 + 1, 1, tzinfo=UTC).timestamp()
