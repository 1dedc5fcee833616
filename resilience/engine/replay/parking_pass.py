"""A pass that stays in memory while its task waits, and goes on under the task's next claim."""

from __future__ import annotations

import threading
from collections.abc import Callable
from datetime import datetime
from enum import IntEnum
from typing import Any, cast

from resilience.authoring.functions.registry import registry
from resilience.authoring.workflows import Workflow
from resilience.db.records.task_signatures import SignedTask
from resilience.db.statements import Claim
from resilience.engine.effects import child_tasks
from resilience.engine.replay.passes import Ending, Pass
from resilience.engine.replay.task_scope import TaskScope
from resilience.engine.signals import Suspend, Unwind
from resilience.fallback_rules.rule_store import controls_in_force
from resilience.statuses import Status
from resilience.tasks import transitions

# A history of this many checkpoints takes longer to replay than its worker takes to claim the task.
_LONG_HISTORY = 200
# A thread's stack, and the objects of a scope.
_SCOPE_BYTES = 96 * 1024


class ReplayCost(IntEnum):
    """What it would cost to drop a parked pass."""

    LITTLE = 0
    # It has a long history, or an agent's own code would run again.
    TIME = 1
    # An agent that waits for a limit might make its calls again.
    CALLS = 2


class ParkingPass(Pass):
    """A pass that parks if its worker has room.

    `keep` offers the pass to the worker, and returns whether it was taken. `free_slot` is called
    once the database says that the task waits.
    """

    def __init__(
        self,
        claim: Claim,
        workflow: Workflow[..., Any],
        notify_workers: Callable[[str], None],
        keep: Callable[[ParkingPass], bool],
        free_slot: Callable[[ParkingPass], None],
    ) -> None:
        super().__init__(claim, workflow, notify_workers)
        self._keep = keep
        self._free_slot = free_slot
        # Held while the pass is being parked, since the next claim may come before that has ended.
        self._parking = threading.Lock()
        self._definitions = registry.deploys
        self._controls: object = None
        # These describe a parked pass. The epoch is the one that it left the task with.
        self.parked_epoch = 0
        self.replay_cost = ReplayCost.LITTLE
        self.bytes = 0

    @property
    def is_parked(self) -> bool:
        return self._root is not None and self._root.waits.is_parked

    def note_wakeups(self, wakeups: int) -> None:
        """Tell the calls that wait beside running ones how often the task has been woken."""
        if self._root:
            self._root.waits.note_wakeups(wakeups)

    def running_steps(self) -> dict[str, tuple[int, datetime]]:
        """Return the steps in flight, without the agents that only wait."""
        steps = dict(self.task.in_flight)
        waiting = self._root.waits.scopes() if self._root and steps else set()
        for scope in cast(set[TaskScope], waiting):
            if scope.began_at and scope.is_idle:
                steps.pop(scope.path, None)
        return steps

    @property
    def only_waits(self) -> bool:
        """Whether all its code waits, although it has its slot."""
        return self._root is not None and self._root.is_idle

    def take_over(self, claim: Claim, epoch_step: int) -> bool:
        """Take a new claim on the task, if nothing but a wake-up has happened since it parked.

        Returns whether it did. The caller then calls `go_on`, or else `fence`.
        """
        with self._parking:
            root, task = self._root, self.task
            assert root is not None
            if root.revoked or transitions.next_epoch(self.parked_epoch, epoch_step) != claim.epoch:
                return False
            renewed = {name: getattr(claim, name) for name in ("epoch", "wakeups", "signature")}
            same = self.claim._replace(**renewed, crashes=0, is_first=False)
            try:
                if claim != same or self._has_changed_around(root) or not self._read_heads(claim):
                    return False
            except Unwind:
                return False
            self.claim = task.claim = claim
            task.begin_again()
            return True

    def go_on(self) -> None:
        """End the waits that are over, under the claim that `take_over` has taken."""
        assert self._root is not None
        self._root.waits.go_on()

    def _run_workflow(self, root: TaskScope) -> Ending | None:
        refuse, root.waits.park = root.waits.park, self._park
        try:
            return super()._run_workflow(root)
        finally:
            # Otherwise a cycle would keep this pass in memory after its end.
            root.waits.park = refuse

    def _park(self, wait: Suspend, wakeups: int) -> bool:
        root, task, step = self._root, self.task, transitions.epoch_step()
        assert root is not None
        if task.leaving or task.paused:
            return False
        scopes = root.waits.scopes()
        for scope in scopes:
            scope.before_parking()
        is_in_step = any(scope.is_in_step for scope in scopes)
        self._controls = task.persist(controls_in_force().get) if is_in_step else None
        self.parked_epoch = transitions.next_epoch(self.claim.epoch, step)
        self.bytes = root.history.bytes + root.ledger.bytes + len(scopes) * _SCOPE_BYTES
        self.bytes += task.values.bytes
        self.replay_cost = ReplayCost(is_in_step or len(root.history.latest) >= _LONG_HISTORY)
        if root.waits.would_repeat_calls:
            self.replay_cost = ReplayCost.CALLS
        with self._parking:
            if not self._keep(self):
                return False
            is_stored = False
            try:
                self.claim = self.claim._replace(wakeups=wakeups)
                parked = transitions.Parked(step, is_reserved=self.replay_cost > ReplayCost.LITTLE)
                waiting = Ending(Status.WAITING, wait.reason, wait.path, wait.until, parked=parked)
                is_stored = self._end(waiting)
            finally:
                if not is_stored:
                    self.fence()
                self._free_slot(self)
        return True

    def _has_changed_around(self, root: TaskScope) -> bool:
        """Whether something that a replay would read has changed without a new epoch."""
        if self._definitions != registry.deploys:
            return True
        # The agents around a wait have planned their fallbacks and parameters by these.
        if self._controls and self._controls is not self.task.persist(controls_in_force().get):
            return True
        return root.ledger.has_late_outcome() or bool(child_tasks.resumed_since_excused(root))

    def _read_heads(self, claim: Claim) -> bool:
        """Take the answers that people have given into the hash chain. False if it was forged."""
        task, signed_task = self.task, SignedTask.of(claim)
        signed = signed_task.verified()
        if signed is None or task.signed is None or signed.accepted != task.signed.accepted:
            return False
        task.chain.join(signed.follows.split())
        task.signed_task = signed_task
        return True
