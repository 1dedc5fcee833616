"""Which tasks final deletion takes. The count that an admin sees and the deletion both ask here."""

from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from resilience.policy.storage import Lifecycle
from resilience.store.archive.warming import day_of, untouched_since
from resilience.store.models import Proposal, Task

# A task's ledger names each child that it called, by its identity as JSON text. A child that has a
# key, or whose parent was forked, has other callers than its parent.
_CALLED_BY = """
    SELECT t.id FROM {0} JOIN resilience_effect e ON e.task_id = {0}.id AND e.kind = 'child'
    JOIN resilience_task t ON t.identity = replace(e.output, '"', '')"""


def expired(ages: Lifecycle, moment: datetime) -> QuerySet[Task]:
    """A child stays as long as any task that called it, which could otherwise start it again."""
    is_due = beyond_limit(ages, moment)
    due, due_values = Task.objects.filter(is_due).values("id").query.sql_with_params()
    young, young_values = Task.objects.exclude(is_due).values("id").query.sql_with_params()
    chosen = f"""
        WITH RECURSIVE young(id) AS ({young}), spared(id) AS (
            {_CALLED_BY.format("young")} UNION {_CALLED_BY.format("spared")}
        ) {due} EXCEPT SELECT id FROM spared"""
    return Task.objects.filter(id__in=RawSQL(chosen, (*young_values, *due_values)))


def beyond_limit(ages: Lifecycle, moment: datetime) -> Q:
    """The tasks that the limit does not keep at that moment, whoever called them."""
    is_old = Q(id=0)
    if ages.keep_days:
        # Whole days, as the cold tier's bundles are.
        is_old = untouched_since(day_of(moment - timedelta(days=ages.keep_days)))
    elif ages.keep_tasks:
        ended = Task.objects.filter(ended_at__lte=moment).order_by("-ended_at")
        if last_kept := ended.values_list("ended_at", flat=True)[ages.keep_tasks - 1 :].first():
            is_old = Q(ended_at__lt=last_kept)
    has_waiting_edit = Exists(Proposal.objects.filter(task_id=OuterRef("id"), state="open"))
    return Q(is_old, ~has_waiting_edit, ended_at__isnull=False)
