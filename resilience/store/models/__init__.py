from resilience.store.models.access import ApiToken, AuditEntry, SignInLink
from resilience.store.models.fleet import Definition, Setting, Worker
from resilience.store.models.steps import Checkpoint, Failure
from resilience.store.models.tasks import Task

__all__ = [
    "ApiToken",
    "AuditEntry",
    "Checkpoint",
    "Definition",
    "Failure",
    "Setting",
    "SignInLink",
    "Task",
    "Worker",
]
