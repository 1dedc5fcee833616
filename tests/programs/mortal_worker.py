"""A warm process that forks one worker for each line of its input. Every worker is killed.

A worker runs one pass of each open task. A task's writes stall once it has made its share of them,
and the worker dies when all have stalled or ended. So one death cuts off many tasks at a write.
"""

import faulthandler
import gc
import importlib
import json
import logging
import os
import random
import signal
import sys
import threading
import traceback

from resilience.authoring import values
from resilience.authoring.definitions import registry
from resilience.db.database import Sqlite, database, now
from resilience.db.models import Failure, Question, Task, Worker
from resilience.db.records import checkpoint_writer, ledger
from resilience.db.setup import open_store
from resilience.db.statements import Claim
from resilience.diagnosis.library import shipped_patterns
from resilience.diagnosis.matching import Library
from resilience.diagnosis.pattern_store import as_text, parse_stored
from resilience.engine.instrumentation.concurrency import watch_threads
from resilience.engine.replay.order_log import OrderLog
from resilience.engine.replay.passes import Pass
from resilience.engine.state import history
from resilience.engine.state.claimed_task import ClaimedTask
from resilience.repair.inbox import answer_item
from resilience.statuses import EffectState
from resilience.tasks import transitions
from resilience.worker.task_maintenance import notify_pending
from tests.programs.world import world
from tests.support import OPERATOR

_PATIENCE = 40
_here = threading.local()


class Fuse:
    """Lets one pass write so many times. Then it stalls at once, or just before the next write."""

    def __init__(self, most):
        self.left, self.stalls_at_once = random.randint(1, most), random.random() < 0.5
        self.lock, self.over = threading.Lock(), threading.Event()

    def write(self, write):
        with self.lock:
            if not self.left:
                self._stall()
            rows = write()
            self.left -= bool(rows) and not getattr(_here, "is_repeat", False)
            if not self.left and self.stalls_at_once:
                self._stall()
            return rows

    def _stall(self):
        self.over.set()
        threading.Event().wait()


def sparing(write, is_repeat):
    """Do not count a write that repeats one at which the task has died, or it would never go on."""

    def spared(*args):
        _here.is_repeat = is_repeat(*args)
        try:
            return write(*args)
        finally:
            _here.is_repeat = False

    return spared


def is_written_again(old, new, _):
    """Whether it is a resend, or a change that every replay makes, as in a failed saga's child."""
    return old and (EffectState.DONE not in (old.state, new.state) or old.revision > 6)


def wire_fuses():
    persist, execute = ClaimedTask.persist, Sqlite.execute

    def persist_for_task(task, *args, **options):
        outer, _here.fuse = getattr(_here, "fuse", None), task.fuse
        try:
            return persist(task, *args, **options)
        finally:
            _here.fuse = outer

    def execute_with_fuse(store, statement, *args):
        fuse = getattr(_here, "fuse", None)
        if fuse is None or statement.lstrip().startswith("SELECT"):
            return execute(store, statement, *args)
        return fuse.write(lambda: execute(store, statement, *args))

    ClaimedTask.persist, Sqlite.execute = persist_for_task, execute_with_fuse
    failed = set(Failure.objects.values_list("task_id", "path"))
    ledger.write = sparing(ledger.write, is_written_again)
    history.insert_failure = sparing(
        history.insert_failure, lambda failure, _: (failure.task_id, failure.path) in failed
    )
    # A stalled task must not hold up a batch of other tasks' checkpoints.
    checkpoint_writer._SHARED_BYTES = -1


def turn_off(part):
    if part == "order log":
        OrderLog.flush = lambda _: None
    elif part == "exact values":
        # As if `==` decided whether a value has survived.
        values.first_change = lambda value, read, *_: None if value == read else ()


def start(programs):
    open_store()
    Task.objects.all().delete()
    for name in programs:
        registry.find("workflow", name).start(name)


def live(folder, most_writes, without):
    """Take over from the last worker, answer the questions, and run each task that is ready."""
    world.open(folder)
    logging.basicConfig(filename=f"{folder}/log")
    logging.captureWarnings(True)
    # A busy machine looks like a blocked loop.
    logging.getLogger("resilience.engine.blocked_loop").disabled = True
    Worker.objects.all().delete()
    transitions.reclaim_orphans("")
    # The engine would hold a task that kills so many workers.
    Task.objects.filter(crashes__gt=1).update(crashes=1)
    unused = {"pid": 0, "slots": 0, "workflows": [], "has_presence": False}
    worker = Worker.objects.create(id=str(os.getpid()), lease_ends_at=now(), **unused)
    for question in Question.objects.filter(state="open", kind="ask", task__status="waiting"):
        answer_item(OPERATOR, question.pk, "answer", len(question.prompt))
    notify_pending(notify_nobody)
    transitions.wake_due(notify_nobody)
    claiming = (worker.pk, now(), registry.workflow_names(), 10_000, transitions.epoch_step())
    claims = [Claim(*row) for row in database().execute(transitions.CLAIM, claiming)]
    passes = [Pass(c, registry.find("workflow", c.workflow), notify_nobody) for c in claims]
    turn_off(without)
    wire_fuses()
    for one in passes:
        one.task.fuse = Fuse(most_writes)
        threading.Thread(target=run, args=[one]).start()
    for one in passes:
        if not one.task.fuse.over.wait(_PATIENCE):
            faulthandler.dump_traceback()
            raise TimeoutError(f"{one.claim.workflow} hangs.")
    tasks = Task.objects.filter(parent_id=None).values_list("workflow", "status", "reason")
    is_going = passes or Task.objects.exclude(wake_at=None).exists()
    killed = sum(one.task.fuse.lock.locked() for one in passes)
    return {"killed": killed, "tasks": None if is_going else list(tasks)}


def notify_nobody(_):
    pass


def run(one):
    try:
        one.run()
    except BaseException:
        logging.exception("The engine failed in %s.", one.claim.workflow)
    one.task.fuse.over.set()


def warm_up():
    """Do once what each worker would otherwise do for itself."""
    for definition in registry.all():
        _ = definition.contract.input, definition.contract.output
    Library(parse_stored(as_text(pattern)) for pattern in shipped_patterns())
    watch_threads()
    gc.freeze()


def serve():
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        module, action, *arguments = json.loads(line)
        if module not in sys.modules:
            importlib.import_module(module)
            warm_up()
        if (worker := os.fork()) == 0:
            try:
                said = globals()[action](*arguments)
            except BaseException:
                said = {"error": traceback.format_exc()}
            answers.write(json.dumps(said))
            answers.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(worker, 0)
        # Only now, so that the next worker starts after this one is dead.
        print(file=answers, flush=True)
