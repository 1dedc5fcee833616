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
    return int(timestamp() // 60)


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[int, str, str, str]] = Counter()
        self._batcher = Batcher[None]("counts of fallbacks", lambda _: self.send(), 1.0)

    def add(self, agent: str, event: str, rule: str = "") -> None:
        with self._lock:
            is_first = not self._counts
            self._counts[this_minute(), agent, rule, event] += 1
        if is_first:
            self._batcher.add(None)

    def send(self) -> None:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        # Calls first, so that a reader never sees a fallback without the call that it answered.
        for place, count in sorted(counts.items()):
            database().execute(_ADD, (*place, count))


@per_process
def counters() -> Counters:
    return Counters()


def counts_since(minute: int, agent: str | None = None) -> dict[tuple[str, str], Counts]:
    """By agent and rule. The rule "" has the agent's calls alone."""
    rows = RuleCounter.objects.filter(minute__gte=minute, **({"agent": agent} if agent else {}))
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for name, rule, event, count in rows.values_list("agent", "rule", "event", "count"):
        sums[name, rule][event] += count
    calls = {name: events["calls"] for (name, rule), events in sums.items() if not rule}
    return {
        place: Counts(calls.get(place[0], 0), one["fired"], one["failed"])
        for place, one in sums.items()
    }
