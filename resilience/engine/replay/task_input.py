"""Read the arguments with which a pass calls its workflow."""

import json
from typing import Any

from resilience.authoring.contracts import Arguments, Contract
from resilience.authoring.values import Encoded
from resilience.db import blobs
from resilience.engine.checkpoints import StepCheckpoint
from resilience.engine.state.step_scope import StepScope
from resilience.hashing import digest

_PATH = "@defaults"


def read_input(scope: StepScope, contract: Contract) -> dict[str, Any]:
    """Return the task's arguments by name, the same in every pass.

    A client may leave out a field that a default factory fills in, such as a new id. The first pass
    then records what the factory made.
    """
    task, codec = scope.task, contract.input
    text = task.persist(lambda: blobs.fetch(task.claim.input))
    read = Encoded(text, codec.decode(text))
    if (complete := codec.with_defaults_kept(read)) is not read:
        given = Arguments.of({"input": json.dumps(digest(text))})
        checkpoint = StepCheckpoint(scope, _PATH, "value", "defaults", given)
        if (recorded := checkpoint.replay(codec)) is None:
            checkpoint.save(complete)
        read = recorded or complete
    return dict(read.value)
