"""Select failure groups by their state and by a search text."""

import re

from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from resilience.access.actors import Actor
from resilience.access.masking import sees_everything
from resilience.db.models import Failure, FailureCount, FailureGroup, FailurePattern
from resilience.diagnosis.causes import Cause, Diagnosis, Symptoms
from resilience.diagnosis.diagnose import recorded_symptoms
from resilience.diagnosis.fingerprints import GroupState
from resilience.diagnosis.pattern_store import patterns_in_force
from resilience.time_windows import HOUR

UNMATCHED = "unmatched"
ALL = "all"
STATES = (GroupState.OPEN, UNMATCHED, GroupState.MUTED, GroupState.RESOLVED, ALL)

# Only the newest unmatched groups are checked, because each one has to be diagnosed again.
_UNMATCHED_CHECKED = 500
# Messages have no index, so a search reads only those of the newest failures, and each group's own.
_MESSAGES_SEARCHED = 2_000
_HTTP_STATUS = re.compile(r"[1-5][0-9]{2}")


def searched_groups(actor: Actor, search: str) -> QuerySet[FailureGroup]:
    """Return the failure groups that match the search text, or all groups if it is empty."""
    if not search:
        return FailureGroup.objects.all()
    in_facets = _in_any(search, "agent", "tool", "model", "dependency", "pattern")
    causes = [cause for cause in Cause if search.lower().replace(" ", "_") in cause]
    counted = FailureCount.objects.filter(in_facets | Q(cause__in=causes), seconds=HOUR)
    found = _in_any(search, "name", "error_type") | Q(id__in=counted.values("group"))
    if _HTTP_STATUS.fullmatch(search):
        found |= Q(Exists(Failure.objects.filter(id=OuterRef("latest_id"), http_status=search)))
    # A search of messages would let a viewer guess at what is masked in them.
    if sees_everything(actor):
        last = Failure.objects.aggregate(last=Max("id", default=0))["last"]
        in_message = _in_any(search, "message")
        recent = Failure.objects.filter(in_message, id__gt=last - _MESSAGES_SEARCHED)
        found |= in_message | Q(id__in=recent.values("group"))
    return FailureGroup.objects.filter(found)


def _in_any(text: str, *columns: str) -> Q:
    return Q(*(Q(**{f"{name}__icontains": text}) for name in columns), _connector=Q.OR)


def in_state(groups: QuerySet[FailureGroup], state: str) -> QuerySet[FailureGroup]:
    """Return those of the groups that have one of the `STATES`. An empty state means all."""
    if state == UNMATCHED:
        return _unmatched(groups)
    return groups if state in ("", ALL) else groups.filter(state=state)


def _unmatched(groups: QuerySet[FailureGroup]) -> QuerySet[FailureGroup]:
    """Return the open groups that no pattern explains.

    It uses the current patterns, so that a group leaves the list as soon as it has a pattern.
    """
    unknown = FailureGroup.objects.filter(state=GroupState.OPEN, cause=Cause.UNKNOWN)
    newest = unknown.order_by("-latest_id").values_list("latest_id", flat=True)
    if not (found := diagnose_again(list(newest[:_UNMATCHED_CHECKED]))):
        return groups.none()
    # Some shipped patterns only rule out a wrong guess, and leave the cause unknown.
    own = set(FailurePattern.objects.filter(shipped="").values_list("name", flat=True))
    unexplained = [
        n for n, one in found.items() if one.cause is Cause.UNKNOWN and one.pattern not in own
    ]
    return groups.filter(state=GroupState.OPEN, latest_id__in=unexplained)


def diagnose_again(failure_ids: list[int]) -> dict[int, Diagnosis]:
    """Return what the current patterns say about each of these failures, if it was examined."""
    if not failure_ids:
        return {}
    library = patterns_in_force().get(within=0)
    failures = Failure.objects.filter(was_examined(), id__in=failure_ids)
    return {
        one.pk: library.diagnose(symptoms_of_record(one))
        for one in failures.defer("traceback", "input", "response")
    }


def was_examined() -> Q:
    """Return a filter for the failures that were matched against patterns.

    The others were detected by the engine itself, which knows their cause without a pattern.
    """
    return ~Q(clues="", traceback="")


def symptoms_of_record(one: Failure) -> Symptoms:
    """Return the symptoms of a stored failure."""
    return recorded_symptoms(
        one.error_type, one.message, one.http_status, one.clues, one.tool, one.model
    )
