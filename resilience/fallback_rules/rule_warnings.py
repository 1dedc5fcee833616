"""Count how often each fallback rule fires, and warn about or pause one that misbehaves."""

import logging
import threading
from collections import Counter, defaultdict
from contextlib import suppress

from django.db import IntegrityError

from resilience.db import connections, write_refusal
from resilience.db.database import database, now, timestamp
from resilience.db.live_updates import announce_other
from resilience.db.models import AuditEntry, RuleCounter, RuleWarning
from resilience.db.per_process import Batcher, per_process
from resilience.fallback_rules import rule_store, rules
from resilience.fallback_rules.rule_store import InForce
from resilience.fallback_rules.rules import Counts, Rule
from resilience.fallback_rules.running_experiments import stop_broken_experiment

logger = logging.getLogger(__name__)
# The arm of every call that is in no experiment's candidate arm.
LIVE_SETTINGS = 0

_ADD = """
    INSERT INTO resilience_tally (minute, agent, rule, event, candidate_of, "count")
    VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (minute, agent, rule, event, candidate_of)
    DO UPDATE SET "count" = resilience_tally."count" + $6 RETURNING id"""
_KEPT_MINUTES = 2 * 24 * 60


def this_minute() -> int:
    """Return the current time as whole minutes since 1970."""
    return int(timestamp() // 60)


class Counters:
    """One process's counts of calls and fallbacks that are not yet in the database."""

    def __init__(self) -> None:
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._counts: Counter[tuple[int, str, str, str, int]] = Counter()
        self._batcher = Batcher[None]("counts of fallbacks", lambda _: self.send(), 1.0)

    def add(self, agent: str, event: str, rule: str = "", candidate_of: int | None = None) -> None:
        """Count one event, which is named after a field of `Counts`."""
        if write_refusal.get():
            return
        with self._lock:
            is_first = not self._counts
            self._counts[this_minute(), agent, rule, event, candidate_of or LIVE_SETTINGS] += 1
        if is_first:
            self._batcher.add(None)

    def send(self) -> None:
        """Add the counts to the database, and reset them. This waits for a send in progress."""
        with self._sending:
            with self._lock:
                counts, self._counts = self._counts, Counter()
            # Calls first, so that a reader never sees a fallback without the call that it answered.
            for key, count in sorted(counts.items()):
                database().execute(_ADD, (*key, count))


@per_process
def counters() -> Counters:
    """Return this process's counters."""
    return Counters()


def counts_since(minute: int, *, arm: int | None = None) -> dict[tuple[str, str], Counts]:
    """Return the counts from `minute` on, by agent and rule.

    The entry whose rule is "" has only the agent's calls. `arm` limits the counts to the candidate
    arm of the experiment with that id, or to the calls on the `LIVE_SETTINGS`.
    """
    rows = RuleCounter.objects.filter(minute__gte=minute)
    rows = rows if arm is None else rows.filter(candidate_of=arm)
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for name, rule, event, count in rows.values_list("agent", "rule", "event", "count"):
        sums[name, rule][event] += count
    calls = {name: events["calls"] for (name, rule), events in sums.items() if not rule}
    return {key: Counts(**{**one, "calls": calls.get(key[0], 0)}) for key, one in sums.items()}


def review_rules() -> None:
    """Open, update and resolve rule warnings, and pause the rules whose counts call for it.

    A live rule is judged only by the calls that used the live settings. What goes wrong in an
    experiment's candidate arm stops that experiment. This also deletes old counts.
    """
    in_force = rule_store.controls_in_force().get()
    # Before the counts, so that a slow review cannot replace the message of a newer one.
    already_open = {
        (one.agent, one.rule): one for one in RuleWarning.objects.filter(resolved_at=None)
    }
    window_start = this_minute() - rules.WINDOW_MINUTES
    live = counts_since(window_start, arm=LIVE_SETTINGS)
    _stop_broken_candidates(in_force, live, window_start)
    messages = {}
    for (agent, name), counts in live.items():
        rule = in_force.of(agent).rule(name)
        if name and (warning := rules.warning_for(rule, counts)):
            if warning.pauses and not rule.paused:
                _pause(agent, name, window_start)
            messages[agent, name] = f"{warning.message}, in the last {rules.WINDOW_MINUTES} minutes"
    in_force = rule_store.controls_in_force().get(within=0)
    for agent, name in dict.fromkeys([*messages, *already_open]):
        # A paused rule no longer fires, but its warning stays open until a person acts.
        paused = in_force.of(agent).rule(name).paused
        problem = f"{paused}, so it is paused" if paused else messages.get((agent, name))
        message = f"The fallback `{name}` of `{agent}`: {problem}."
        if (row := already_open.get((agent, name))) is None:
            _open_warning(agent, name, message)
        elif message != row.message:
            change = {"message": message} if problem else {"resolved_at": now()}
            RuleWarning.objects.filter(id=row.pk, message=row.message).update(**change)
            announce_other()
    if (old := RuleCounter.objects.filter(minute__lt=this_minute() - _KEPT_MINUTES)).exists():
        old.delete()


def _stop_broken_candidates(
    in_force: InForce, live: dict[tuple[str, str], Counts], window_start: int
) -> None:
    """Stop each experiment whose candidate arm would get a rule paused.

    The candidate is not to blame if the live settings show the same problem, on however few calls.
    """
    for agent, experiment in in_force.experiments.items():
        for (_, name), counts in counts_since(window_start, arm=experiment.id).items():
            warning = rules.warning_for(experiment.candidate.rule(name), counts)
            if not (name and warning and warning.pauses):
                continue
            at_once = in_force.of(agent).rule(name).model_copy(update={"guard_minimum": 1})
            on_live = rules.warning_for(at_once, live.get((agent, name), Counts()))
            if not (on_live and on_live.pauses):
                stop_broken_experiment(experiment.id, name, warning.message)
                break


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
    counts = counts_since(max(since, window_start), arm=LIVE_SETTINGS).get((agent, name), Counts())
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
