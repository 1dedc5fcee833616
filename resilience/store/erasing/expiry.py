"""Which tasks final deletion takes. The count that an admin sees and the deletion both ask here."""

from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from resilience.policy.storage import Lifecycle
from resilience.store.archive.warming import day_of, untouched_since
from resilience.store.models import Proposal, Task


def expired(ages: Lifecycle, moment: datetime) -> QuerySet[Task]:
    """A child stays as long as its parent does, since a resumed parent would start it again."""
    due = beyond_limit(ages, moment)
    staying_parent = Task.objects.filter(id=OuterRef("parent_id")).exclude(due)
    every, every_values = Task.objects.filter(due).values("id").query.sql_with_params()
    spared = Task.objects.filter(due, Exists(staying_parent)).values("id")
    first, first_values = spared.query.sql_with_params()
    chosen = f"""
        WITH RECURSIVE spared(id) AS (
            {first} UNION SELECT t.id FROM resilience_task t JOIN spared ON t.parent_id = spared.id
        ) {every} EXCEPT SELECT id FROM spared"""
    return Task.objects.filter(id__in=RawSQL(chosen, (*first_values, *every_values)))


def beyond_limit(ages: Lifecycle, moment: datetime) -> Q:
    """The tasks that the limit does not keep at that moment, whatever their parents' ages."""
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
