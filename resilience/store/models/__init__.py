from resilience.store.models.access import ApiToken, AuditEntry, Identity, SignInCount, SignInLink
from resilience.store.models.controls import (
    AgentSwitch,
    Alert,
    Assignment,
    Drill,
    Experiment,
    FallbackRule,
    Feedback,
    LastGood,
    Tally,
)
from resilience.store.models.dependencies import Dependency, Waiter
from resilience.store.models.failures import Failure, FailureCount, FailureGroup, FailurePattern
from resilience.store.models.fleet import Definition, Setting, Worker
from resilience.store.models.ledger import Effect, Question
from resilience.store.models.repairs import BulkItem, BulkJob, Proposal
from resilience.store.models.steps import Checkpoint, ModelCall
from resilience.store.models.tasks import Task
from resilience.store.models.workflows import Schedule, WorkflowPause

__all__ = [
    "AgentSwitch",
    "Alert",
    "ApiToken",
    "Assignment",
    "AuditEntry",
    "BulkItem",
    "BulkJob",
    "Checkpoint",
    "Definition",
    "Dependency",
    "Drill",
    "Effect",
    "Experiment",
    "Failure",
    "FailureCount",
    "FailureGroup",
    "FailurePattern",
    "FallbackRule",
    "Feedback",
    "Identity",
    "LastGood",
    "ModelCall",
    "Proposal",
    "Question",
    "Schedule",
    "Setting",
    "SignInCount",
    "SignInLink",
    "Tally",
    "Task",
    "Waiter",
    "Worker",
    "WorkflowPause",
]
