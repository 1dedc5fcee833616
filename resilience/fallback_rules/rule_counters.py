"""Count calls and fallbacks in memory, and add them to the database once a second."""

import threading
from collections import Counter, defaultdict

from resilience.db.database import database, timestamp
from resilience.db.models import RuleCounter
from resilience.db.per_process import Batcher, per_process
from resilience.fallback_rules.rules import Counts

_ADD = """
    INSERT INTO resilience_tally (minute, agent, rule, event, "count") VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (minute, agent, rule, event)
    DO UPDATE SET "count" = resilience_tally."count" + $5 RETURNING id"""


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
