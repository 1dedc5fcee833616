from datetime import timedelta

from resilience import agent, current, emit
from resilience.db.database import now
from resilience.db.models import Task
from resilience.db.records.events import prune_events
from resilience.monitoring.task_events import list_events
from tests.support import AT_ONCE, OPERATOR, stopped, task_of


def heard(task):
    found, after = [], ""
    while (page := list_events(OPERATOR, task.id, after=after)).results:
        found, after = found + page.results, page.next
    return [(one.attempt, one.number, one.data) for one in found]


def test_a_retry_emits_afresh_and_a_resume_repeats_nothing():
    errors = [KeyError()]

    @agent(backoff=AT_ONCE)
    async def write() -> None:
        emit("Dear")
        if current().attempt == 1:
            raise ConnectionResetError
        emit("Ann\x00")

    def flow():
        write()
        for number in range(1_200):
            emit(number)
        if errors:
            raise errors.pop()

    stopped(task := task_of(flow))
    task.resume()
    letter = [(1, 0, "Dear"), (2, 0, "Dear"), (2, 1, "Ann\x00")]
    assert heard(task) == letter + [(1, number, number) for number in range(1_200)]


def test_events_outlast_their_task_by_a_day():
    old, recent = task_of(lambda: emit("hello")), task_of(lambda: emit("hello"))
    for task, hours in ((old, 25), (recent, 23)):
        task.run()
        Task.objects.filter(id=task.id).update(ended_at=now() - timedelta(hours=hours))
    prune_events()
    assert (heard(old), heard(recent)) == ([], [(1, 0, "hello")])


def test_an_event_that_is_too_large_is_refused():
    assert "64 KiB" in stopped(task_of(lambda: emit("x" * 70_000)))
