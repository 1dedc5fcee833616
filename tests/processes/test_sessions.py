"""The connections on which hand-written SQL runs."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from resilience.db.database import Duplicate, Postgres, now
from resilience.errors import StoreUnavailable

pytestmark = pytest.mark.only_on("postgres")


@pytest.fixture(params=["main thread", "another thread"])
def execute(request):
    store = Postgres()
    with ThreadPoolExecutor(1) as pool:
        if request.param == "main thread":
            yield store.execute
        else:
            yield lambda *given: pool.submit(store.execute, *given).result()


def test_values_come_back_as_they_were_sent(execute):
    for number in (1, 2**20, 2**62, None):
        values = (number, "é ' \\ %s " * 50_000, now(), ['"', "NULL"], True)
        query = "SELECT $1::bigint, $2::text, $3::timestamptz, $4::text[], $5::boolean"
        assert execute(query, values) == [values]


def test_the_server_keeps_a_bounded_number_of_prepared_statements(execute):
    for number in [*range(250), 0]:
        assert execute(f"SELECT {number}") == [(number,)]
    assert execute("SELECT count(*) FROM pg_prepared_statements")[0][0] <= 200


def test_a_statement_whose_commit_fails_returns_no_rows(execute):
    execute("CREATE TEMPORARY TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    with pytest.raises(Duplicate):
        execute("INSERT INTO once VALUES (1), (1) RETURNING n")
    assert execute("SELECT n FROM once") == []


def test_a_mistake_in_a_statement_is_not_an_outage(execute):
    with pytest.raises(psycopg.errors.UndefinedTable, match="nowhere"):
        execute("SELECT 1 FROM nowhere")
    assert execute("SELECT 2") == [(2,)]


def test_a_lost_connection_is_an_outage_and_is_replaced(execute):
    with pytest.raises(StoreUnavailable):
        execute("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(5)")
    assert execute("SELECT 2") == [(2,)]


def test_ctrl_c_ends_a_wait_and_the_next_statement_gets_its_own_answer():
    store = Postgres()
    store.execute("SELECT 0")
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    timer = signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            store.execute("SELECT 1, pg_sleep(5)")
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)
    assert store.execute("SELECT 2") == [(2,)]
