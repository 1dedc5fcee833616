"""Count how often each fallback rule fires, and warn about or pause one that misbehaves."""

import logging
import threading
from collections import Counter, defaultdict
from contextlib import suppress

from django.db import IntegrityError

from resilience.db import connections
from resilience.db.database import database, now, timestamp
from resilience.db.live_updates import announce_other
from resilience.db.models import AuditEntry, RuleCounter, RuleWarning
from resilience.db.per_process import Batcher, per_process
from resilience.fallback_rules import rule_store, rules
from resilience.fallback_rules.rules import Counts, Rule

_ADD = """
    INSERT INTO resilience_tally (minute, agent, rule, event, "count") VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (minute, agent, rule, event)
    DO UPDATE SET "count" = resilience_tally."count" + $5 RETURNING id"""
logger = logging.getLogger(__name__)
_KEPT_MINUTES = 2 * 24 * 60


def this_minute() -> int:
    """Return the current time as whole minutes since 1970."""
    return int(timestamp() // 60)


class Counters:
    """One process's counts of calls and fallbacks that are not yet in the database."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[int, str, str, str]] = Counter()
        self._batcher = Batcher[None]("counts of fallbacks", lambda _: self.send(), 1.0)

    def add(self, agent: str, event: str, rule: str = "") -> None:
        """Count one event: `calls` for an agent, or `fired` or `failed` for one of its rules."""
        with self._lock:
            is_first = not self._counts
            self._counts[this_minute(), agent, rule, event] += 1
        if is_first:
            self._batcher.add(None)

    def send(self) -> None:
        """Add the counts to the database, and reset them."""
        with self._lock:
            counts, self._counts = self._counts, Counter()
        # Calls first, so that a reader never sees a fallback without the call that it answered.
        for key, count in sorted(counts.items()):
            database().execute(_ADD, (*key, count))


@per_process
def counters() -> Counters:
    """Return this process's counters."""
    return Counters()


def counts_since(minute: int, agent: str | None = None) -> dict[tuple[str, str], Counts]:
    """Return the counts from `minute` on, by agent and rule.

    The entry whose rule is "" has only the agent's calls.
    """
    rows = RuleCounter.objects.filter(minute__gte=minute, **({"agent": agent} if agent else {}))
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for name, rule, event, count in rows.values_list("agent", "rule", "event", "count"):
        sums[name, rule][event] += count
    calls = {name: events["calls"] for (name, rule), events in sums.items() if not rule}
    return {
        key: Counts(calls.get(key[0], 0), one["fired"], one["failed"]) for key, one in sums.items()
    }


def review_rules() -> None:
    """Open and resolve rule warnings from the recent counts, and pause the rules that call for it.

    It also deletes old counters.
    """
    in_force, window_start = (
        rule_store.controls_in_force().get(),
        this_minute() - rules.WINDOW_MINUTES,
    )
    warnings = {
        (agent, name): warning
        for (agent, name), counts in counts_since(window_start).items()
        if name and (warning := rules.warning_for(in_force.of(agent).rule(name), counts))
    }
    already_open = {
        (one.agent, one.rule): one for one in RuleWarning.objects.filter(resolved_at=None)
    }
    for (agent, name), warning in warnings.items():
        if warning.pauses and not in_force.of(agent).rule(name).paused:
            _pause(agent, name, window_start)
        if (agent, name) not in already_open:
            _open_warning(agent, name, f"The fallback `{name}` of `{agent}`: {warning.message}.")
    for (agent, name), row in already_open.items():
        # A paused rule no longer fires, but its warning stays open until a person acts.
        if (agent, name) not in warnings and not in_force.of(agent).rule(name).paused:
            RuleWarning.objects.filter(id=row.pk).update(resolved_at=now())
            announce_other()
    if (old := RuleCounter.objects.filter(minute__lt=this_minute() - _KEPT_MINUTES)).exists():
        old.delete()


def _pause(agent: str, name: str, window_start: int) -> None:
    """Pause a rule if its counts still call for it.

    If an operator has resumed the rule after an earlier pause, only the calls since then count.
    """
    row = rule_store.rule_row(agent, name)
    rule = Rule.model_validate_json(row.definition)
    was_paused = AuditEntry.objects.filter(
        task_id=None, target=rule_store.target_of(agent, name), actor=rule_store.AUTOMATIC_ACTOR
    )
    since = int(row.changed_at.timestamp() // 60) + 1 if was_paused.exists() else window_start
    counts = counts_since(max(since, window_start), agent).get((agent, name), rules.Counts())
    if (warning := rules.warning_for(rule, counts)) and warning.pauses:
        with rule_store.changing_controls():
            if (latest := rule_store.rule_row(agent, name)).revision == row.revision:
                paused = rule.model_copy(update={"paused": warning.message})
                rule_store.write(
                    latest, paused, rule_store.AUTOMATIC_ACTOR, "pause", warning.message
                )


def _open_warning(agent: str, name: str, message: str) -> None:
    # Another worker may have raised it a moment ago.
    with suppress(IntegrityError), connections.atomic():
        RuleWarning.objects.create(agent=agent, rule=name, message=message, opened_at=now())
        logger.warning("%s", message)
    announce_other()
