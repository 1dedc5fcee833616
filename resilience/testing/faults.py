"""Inject a named fault from a test.

with inject("timeout", into=assess):
    verdict = handle_claim.run(claim)
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from resilience.authoring.dependencies import Dependency
from resilience.authoring.steps import Step
from resilience.db.setup import open_store
from resilience.validation import check_choice


@contextmanager
def inject(fault: str, *, into: Step[..., Any] | Dependency, share: float = 1.0) -> Iterator[None]:
    """Make calls of a step or a dependency fail with `fault` while the block runs.

    Only tasks that this process runs are affected, such as those of `workflow.run`.
    """
    open_store()
    from resilience.fallback_rules import drill_faults
    from resilience.fallback_rules.rule_store import RunningDrill

    kind, fault = (
        "agent" if isinstance(into, Step) else "dependency",
        check_choice("fault", fault, drill_faults.FAULTS),
    )
    drill = RunningDrill(kind, into.name, fault, share, datetime.max.replace(tzinfo=UTC))
    drill_faults.in_this_process.append(drill)
    try:
        yield
    finally:
        drill_faults.in_this_process.remove(drill)
