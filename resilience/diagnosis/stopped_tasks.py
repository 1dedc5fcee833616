"""Decide which failure, if any, is the reason why a task is failed or held now."""

from django.db.models import Exists, F, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat, StrIndex
from django.db.models.lookups import Exact

from resilience.db.models import Failure
from resilience.diagnosis.causes import Impact
from resilience.statuses import Status


def stopping_failures() -> QuerySet[Failure]:
    """Return the one failure that stops each failed or held task.

    It is the latest blocking failure in the step at which the task stopped. So a task that was
    resumed and failed in another way counts only under its new failure. A task that an operator
    paused has none.
    """
    later = _blocking_in(OuterRef("task__step")).filter(
        task_id=OuterRef("task_id"), id__gt=OuterRef("id")
    )
    return _blocking_in(F("task__step")).filter(
        ~Exists(later), task__status__in=(Status.FAILED, Status.HELD), task__is_paused=False
    )


def _blocking_in(step: F) -> QuerySet[Failure]:
    """Return the blocking failures at or inside a step. An empty step means the whole task."""
    path, outer = (Concat(one, Value("/"), output_field=TextField()) for one in ("path", step))
    is_within = Q(Exact(StrIndex(path, outer), 1)) | Q(Exact(outer, "/"))
    # A failure has no impact until it has been counted.
    return Failure.objects.filter(is_within, impact__in=(Impact.BLOCKING, ""))
