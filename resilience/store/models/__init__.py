from resilience.store.models.access import ApiToken, AuditEntry, SignInLink
from resilience.store.models.fleet import Definition, Setting, Worker
from resilience.store.models.ledger import Effect, Question
from resilience.store.models.steps import Checkpoint, Failure
from resilience.store.models.tasks import Task

__all__ = [
    "ApiToken",
    "AuditEntry",
    "Checkpoint",
    "Definition",
    "Effect",
    "Failure",
    "Question",
    "Setting",
    "SignInLink",
    "Task",
    "Worker",
]
