"""Decide which failure, if any, is the reason why a task is failed or held now."""

from django.db.models import Exists, F, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat, StrIndex
from django.db.models.lookups import Exact

from resilience.db.models import Failure
from resilience.diagnosis.causes import Impact
from resilience.statuses import Status

SINCE_RESUMED = Q(task__refilled_at=None) | Q(created_at__gte=F("task__refilled_at"))


def stopping_failures() -> QuerySet[Failure]:
    """Return the one failure that stops each failed or held task.

    It is the latest blocking failure in the step at which the task stopped, or of the whole task,
    since the task was last resumed. So a task that was resumed and stopped in another way does not
    count under its old failure. A task that an operator paused has none.
    """
    later = _blocking_in(OuterRef("task__step")).filter(
        task_id=OuterRef("task_id"), id__gt=OuterRef("id")
    )
    return _blocking_in(F("task__step")).filter(
        ~Exists(later),
        SINCE_RESUMED,
        task__status__in=(Status.FAILED, Status.HELD),
        task__is_paused=False,
    )


def _blocking_in(step: F) -> QuerySet[Failure]:
    """Return the blocking failures of a whole task, and those within a step, if one is named."""
    path, outer = (Concat(one, Value("/"), output_field=TextField()) for one in ("path", step))
    is_within = Q(Exact(StrIndex(path, outer), 1)) | Q(Exact(outer, "/")) | Q(path="")
    # A failure has no impact until it has been counted.
    return Failure.objects.filter(is_within, impact__in=(Impact.BLOCKING, ""))
