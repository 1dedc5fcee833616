import threading

from resilience.db.database import database
from resilience.engine.signals import Revoked
from resilience.engine.threads import interrupt


def is_interrupted(call):
    """Interrupt a thread while `call` is reading the values that it was given."""
    inside, may_leave, stopped = threading.Event(), threading.Event(), []

    class Values(tuple):
        def __iter__(self):
            inside.set()
            may_leave.wait()
            return super().__iter__()

    def work():
        try:
            call(Values([1]))
        except Revoked:
            stopped.append(True)

    thread = threading.Thread(target=work)
    thread.start()
    assert inside.wait(30)
    interrupt(thread.ident)
    may_leave.set()
    thread.join()
    return bool(stopped)


def test_users_code_is_interrupted():
    assert is_interrupted(lambda values: sum(iter(values)))


def test_a_database_call_is_never_interrupted():
    assert not is_interrupted(lambda values: database().execute("SELECT $1::bigint", values))
