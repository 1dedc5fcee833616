"""Models for the ledger of side effects, and for questions to people."""

from django.db import models
from django.db.models import Q

from resilience.db.models.tasks import belongs_to_task
from resilience.statuses import OUTCOME_OPEN, EffectState, UndoState


class Effect(models.Model):
    """One entry of the ledger. Every change signs it again, and names the signature it replaces."""

    # Conditions for queries. `Entry` has the same tests for one record.
    NOT_UNDONE = ~Q(fate=UndoState.UNDONE)
    MAY_BE_IN_EFFECT = NOT_UNDONE & ~Q(kind="undo") & ~Q(state=EffectState.NOT_DONE)
    IN_EFFECT = MAY_BE_IN_EFFECT & Q(state=EffectState.DONE)
    # Its outcome is still to be found out, or its undo is still to be finished.
    UNFINISHED = Q(state__in=OUTCOME_OPEN) | Q(fate=UndoState.UNDOING)

    task = belongs_to_task()
    # The idempotency key.
    key = models.TextField()
    sequence = models.IntegerField()
    # `tool`, `undo`, or `child`: a child task is in the ledger because it may have effects.
    kind = models.TextField()
    name = models.TextField()
    path = models.TextField()
    input_hash = models.TextField()
    # A JSON list of the paths of the sagas around it.
    sagas = models.TextField()
    undoes = models.TextField(db_default="")

    state = models.TextField(db_default="not_done")
    # Its `UndoState`.
    fate = models.TextField(db_default="standing")
    # The saga that undid it, for as long as a replay of that saga still needs its result.
    undone_by = models.TextField(db_default="")
    sends = models.IntegerField(db_default=0)
    # How many earlier sends have no known outcome.
    doubted = models.IntegerField(db_default=0)
    worker_id = models.TextField(db_default="")
    # Why the result is not usable, although the effect happened.
    problem = models.TextField(db_default="")
    author = models.TextField(db_default="")
    reason = models.TextField(db_default="")

    # `lock` and `move` are set only while the effect has or may have happened.
    business_key = models.TextField(db_default="")
    lock = models.TextField(null=True)
    borrowed_by = models.TextField(db_default="")
    entity = models.TextField(db_default="")
    move = models.IntegerField(null=True)
    move_from = models.TextField(db_default="")
    move_to = models.TextField(db_default="")

    trace_id = models.TextField()
    key_id = models.TextField()
    first_sent_at = models.DateTimeField()
    sent_at = models.DateTimeField()
    lands_by_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    arguments = models.TextField()
    output = models.TextField(db_default="null")
    signature = models.TextField()
    # Raised by each change, so that a later record can say which state it saw.
    revision = models.IntegerField(db_default=0)
    # The records that it commits to. See `hash_chain`.
    follows = models.TextField(db_default="")
    # The `effect_key` of the question that approved it.
    approval = models.TextField(db_default="")
    # What `lock` is or was, if the idempotency key was derived from the business key.
    business_hash = models.TextField(db_default="")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["task", "key"], name="effect_key"),
            models.UniqueConstraint(
                fields=["lock"], condition=Q(lock__isnull=False), name="effect_business_key"
            ),
            models.UniqueConstraint(
                fields=["entity", "move"], condition=Q(move__isnull=False), name="effect_move"
            ),
            models.UniqueConstraint(
                fields=["business_hash", "key"],
                condition=Q(business_hash__gt=""),
                name="effect_derived_key",
            ),
        )
        indexes = (models.Index(fields=["task"], condition=Q(fate="undone"), name="effect_undone"),)


class Question(models.Model):
    """Something that a task needs from a person."""

    task = belongs_to_task()
    path = models.TextField()
    kind = models.TextField()
    # What the answer is bound to: a hash of what is shown, or first a ledger entry's signature.
    content_hash = models.TextField()
    # The effect that it is about; or for an approval, a random value that one effect may take.
    effect_key = models.TextField()
    prompt = models.TextField()
    facts = models.TextField()
    answer_schema = models.TextField()
    role = models.TextField()
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)

    state = models.TextField(db_default="open")
    choice = models.TextField(db_default="")
    value = models.TextField(db_default="null")
    answered_by = models.TextField(db_default="")
    reason = models.TextField(db_default="")
    answered_at = models.DateTimeField(null=True)
    key_id = models.TextField(db_default="")
    signature = models.TextField(db_default="")

    class Meta:
        indexes = (
            models.Index(fields=["task", "path"], name="question_place"),
            models.Index(fields=["id"], condition=Q(state="open"), name="question_open"),
        )
