from resilience.store.models.access import ApiToken, AuditEntry, Identity, SignInCount, SignInLink
from resilience.store.models.alerts import Alert, Delivery, Destination, Sign, Silence
from resilience.store.models.controls import (
    AgentSwitch,
    Assignment,
    Concern,
    Drill,
    Experiment,
    FallbackRule,
    Feedback,
    LastGood,
    Tally,
)
from resilience.store.models.dependencies import Dependency, Waiter
from resilience.store.models.failures import Failure, FailureCount, FailureGroup, FailurePattern
from resilience.store.models.fleet import Definition, Failover, Setting, Worker
from resilience.store.models.ledger import Effect, Question
from resilience.store.models.repairs import BulkItem, BulkJob, Proposal
from resilience.store.models.slos import Measurement, ObjectiveEvent, Restart, Rollup, Target, Turn
from resilience.store.models.steps import Checkpoint, Event, ModelCall
from resilience.store.models.storage import (
    Blob,
    BlobPart,
    BlobUse,
    Bundle,
    BundleFile,
    Erasure,
    ErasureItem,
    Recall,
    Remnant,
    Tombstone,
)
from resilience.store.models.tasks import Task
from resilience.store.models.workflows import Schedule, WorkflowPause

__all__ = [
    "AgentSwitch",
    "Alert",
    "ApiToken",
    "Assignment",
    "AuditEntry",
    "Blob",
    "BlobPart",
    "BlobUse",
    "BulkItem",
    "BulkJob",
    "Bundle",
    "BundleFile",
    "Checkpoint",
    "Concern",
    "Definition",
    "Delivery",
    "Dependency",
    "Destination",
    "Drill",
    "Effect",
    "Erasure",
    "ErasureItem",
    "Event",
    "Experiment",
    "Failover",
    "Failure",
    "FailureCount",
    "FailureGroup",
    "FailurePattern",
    "FallbackRule",
    "Feedback",
    "Identity",
    "LastGood",
    "Measurement",
    "ModelCall",
    "ObjectiveEvent",
    "Proposal",
    "Question",
    "Recall",
    "Remnant",
    "Restart",
    "Rollup",
    "Schedule",
    "Setting",
    "Sign",
    "SignInCount",
    "SignInLink",
    "Silence",
    "Tally",
    "Target",
    "Task",
    "Tombstone",
    "Turn",
    "Waiter",
    "Worker",
    "WorkflowPause",
]
