"""A database that loses its latest writes never gives an id out twice, and says what happened."""

import json
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from django.apps import apps
from django.db.models import AutoField

from resilience import agent
from resilience.db.config import config
from resilience.db.keyring import keyring_path
from resilience.db.models import Checkpoint, Dependency
from resilience.db.records import hot_tier
from resilience.dependencies.breakers import Condition
from resilience.dependencies.shared_state import SharedCondition
from resilience.testing.servers import PostgresServer, find_program
from tests.apps.flows import welcome
from tests.processes.servers import Copy, PgBouncer, Replica
from tests.support import ROOT, cli, embedded_in, eventually, run, stopped, task_of

on_postgres = pytest.mark.only_on("postgres")

NEW_ALERT = """
    INSERT INTO resilience_alert (title, link, severity, about, opened_at, resolved_at)
    VALUES ('', '', 'ticket', '[]', now(), now()) RETURNING id"""

# It keeps its connections through the failover.
CALLER = """
import pathlib, time
from resilience import NotFound
from tests.apps.flows import welcome

lost = welcome.start("Alice")
lost.result(45)
print("lost", lost.id, flush=True)
while not pathlib.Path("failed over").exists():
    time.sleep(0.02)
new = welcome.start("Bob")
print("new", new.id, new.result(45))
try:
    print("answered", lost.result(45))
except NotFound as error:
    print("refused", error)
"""


@pytest.fixture(scope="module")
def primary():
    with PostgresServer() as server:
        cli("migrate", env={"RESILIENCE_DATABASE_URL": server.url("postgres")})
        yield server


@pytest.fixture
def started():
    with ExitStack() as stack:
        yield stack.enter_context


def query(server, statement, database="postgres"):
    with psycopg.connect(server.url(database), autocommit=True) as connection:
        cursor = connection.execute(statement)
        return [row[0] if len(row) == 1 else row for row in cursor] if cursor.description else []


def draw(server, database="postgres"):
    return query(server, NEW_ALERT, database)[0]


def failovers(server, database="postgres"):
    return query(server, "SELECT kind, timeline FROM resilience_failover ORDER BY id", database)


def fall_behind(replica):
    replica.stop_streaming()
    eventually(lambda: not replica.is_streaming())
    return replica


@on_postgres
def test_behind_pgbouncer_a_lost_id_never_answers_with_another_task(
    primary, started, spawn, tmp_path
):
    replica, pooler = started(Replica(primary)), started(PgBouncer(primary))
    url = primary.url("postgres").replace(f":{primary.port}/", f":{pooler.port}/")
    env = {"RESILIENCE_DATABASE_URL": url, "PYTHONPATH": ROOT}
    # Before the worker starts, so that what it publishes is lost as well.
    fall_behind(replica)
    spawn.worker(env=env | {"TEST_REVIEW_SECONDS": 0.2, "TEST_QUIET_SECONDS": 120})
    caller = spawn(sys.executable, "-c", CALLER, env=env, until="lost")
    replica.promote()
    pooler.switch_to(replica)
    eventually(lambda: query(replica, "SELECT 1 FROM resilience_definition WHERE name = 'welcome'"))
    (tmp_path / "failed over").touch()
    assert caller.wait(45) == 0, caller.output
    said = dict(line.split(" ", 1) for line in caller.output.splitlines())
    assert "Bob" in said["new"]
    assert said["refused"].startswith(f"There is no task {said['lost']}")
    assert "failed over" in cli("show", said["lost"], env=env, ok=False)
    alerts = "SELECT severity, title FROM resilience_alert WHERE resolved_at IS NULL"
    [(severity, title)] = eventually(lambda: query(replica, alerts))
    assert severity == "page"
    assert "failed over" in title
    assert "timeline 2" in title


@on_postgres
def test_two_failovers_give_no_id_twice_even_if_the_second_loses_the_first(primary, started):
    first, second = (fall_behind(started(Replica(primary))) for _ in range(2))
    drawn = [draw(primary) for _ in range(40)]
    for replica in (first, second):
        # These sessions begin on the standby, and outlive its promotion.
        sessions = [
            started(psycopg.connect(replica.url("postgres"), autocommit=True)) for _ in range(8)
        ]
        sessions[0].execute("SELECT resilience_check_timeline()")
        replica.promote()
        with sessions[0].transaction(force_rollback=True):
            drawn += sessions[0].execute(NEW_ALERT).fetchone()
        together = threading.Barrier(len(sessions))

        def race(session, together=together):
            together.wait()
            return [session.execute(NEW_ALERT).fetchone()[0] for _ in range(10)]

        with ThreadPoolExecutor(len(sessions)) as pool:
            fresh = [number for some in pool.map(race, sessions) for number in some]
        assert min(fresh) > max(drawn)
        drawn += fresh
        assert failovers(replica) == [("promotion", 2)]
    assert len(set(drawn)) == len(drawn)
    assert max(drawn) < 2**53
    for model in apps.get_app_config("resilience").get_models():
        if isinstance(model._meta.pk, AutoField):
            sequence = f"pg_get_serial_sequence('{model._meta.db_table}', 'id')"
            assert query(second, f"SELECT nextval({sequence})")[0] >= min(fresh), model


@on_postgres
def test_a_recovery_to_an_earlier_time_skips_the_ids_for_a_role_with_few_rights(primary, started):
    copy = Copy(primary)
    copy.configure(
        "restore_command = 'false'",
        "recovery_target = 'immediate'",
        "recovery_target_action = 'promote'",
    )
    (copy.folder / "data" / "recovery.signal").touch()
    lost = [draw(primary) for _ in range(40)]
    started(copy)
    eventually(lambda: not copy.ask("SELECT pg_is_in_recovery()"))
    with psycopg.connect(copy.url("postgres"), autocommit=True) as session:
        session.execute("CREATE ROLE app; GRANT SELECT, INSERT ON resilience_alert TO app")
        session.execute("SET ROLE app")
        assert session.execute(NEW_ALERT).fetchone()[0] > max(lost)
    assert failovers(copy) == [("promotion", 2)]


@on_postgres
def test_a_copy_of_the_disk_skips_the_ids_and_a_clean_restart_does_not(primary, started):
    copy = started(Copy(primary))
    lost = [draw(primary) for _ in range(40)]
    last = draw(copy)
    assert last > max(lost)
    copy.stop()
    copy.start()
    assert (draw(copy), failovers(copy)) == (last + 1, [("crash", 1)])
    # As if an earlier server's clock had been far ahead.
    query(copy, f"SELECT setval('resilience_alert_id_seq', {last * 10})")
    draw(copy)
    copy.stop(signal.SIGQUIT)
    copy.start()
    assert draw(copy) > last * 10 + 1_000_000


@on_postgres
def test_a_dump_that_is_loaded_by_hand_skips_the_ids(primary, tmp_path):
    run(find_program("pg_dump"), "-Fc", "-f", tmp_path / "dump", primary.url("postgres"))
    lost, url = draw(primary), primary.new_database()
    run(find_program("pg_restore"), "-1", "-d", url, tmp_path / "dump")
    name = url.rpartition("/")[2]
    assert (draw(primary, name) > lost, failovers(primary, name)) == (True, [("restore", 1)])
    query(primary, f"DROP DATABASE {name}")


def test_a_restore_skips_the_ids_that_were_drawn_after_the_backup(tmp_path, request):
    cli("backup", tmp_path / "backup")
    lost = welcome.start("Alice")
    env = embedded_in(tmp_path)
    if not config().embedded:
        env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    shutil.copy(keyring_path(), tmp_path)
    cli("restore", tmp_path / "backup", env=env)
    program = f"""
import json
from resilience import NotFound
from resilience.access.actors import Actor
from tests.apps.flows import welcome
new = welcome.start("Bob").id
from resilience.monitoring import task_list
from resilience.alerts import acknowledging, lifecycle
try:
    said = task_list.find_task_row(Actor.local(), {lost.id}).input
except NotFound as error:
    said = str(error)
lifecycle.review_alerts()
[alert] = acknowledging.list_alerts(Actor.local()).results
acknowledging.acknowledge_alert(Actor.local(), alert.id)
lifecycle.review_alerts()
left = acknowledging.list_alerts(Actor.local()).results
print(json.dumps([int(new), said, alert.severity, alert.message, len(left)]))
"""
    new, said, severity, message, left = json.loads(run(sys.executable, "-c", program, env=env))
    assert new > int(lost.id)
    assert "was restored from a backup" in said
    assert (severity, "was restored" in message, left) == ("page", True, 0)


def test_a_copy_of_a_breaker_from_a_lost_history_is_not_used():
    ours, theirs = SharedCondition("lost"), SharedCondition("lost")
    ours.update(lambda old: Condition())
    kept = Dependency.objects.get(name="lost")
    ours.update(lambda old: old._replace(last_cause="lost"))
    kept.save()
    theirs.update(lambda old: old._replace(last_cause="kept"))
    assert ours.view(within=0).last_cause == "kept"


def test_a_hot_copy_of_checkpoints_that_were_lost_is_not_used():
    step = agent(name="word")(lambda: "word")
    task = task_of(lambda: [step(), step(), 1 / 0])
    stopped(task)
    hot_tier.keep(int(task.id))
    hot_tier.copier().flush()
    Checkpoint.objects.filter(task_id=task.id, path="word#2").delete()
    assert [one.path for one in hot_tier.history(int(task.id))] == ["word"]


@pytest.mark.only_on("sqlite")
def test_an_upgrade_keeps_the_ids_that_were_used_and_the_silence_of_a_page(tmp_path):
    program = """
from django.core.management import call_command
from django.db import connection
from resilience.db import setup

setup.configure_django()
call_command("migrate", "resilience", "0010", verbosity=0)
connection.cursor().executescript('''
    INSERT INTO resilience_alert (id, title, link, severity, about, opened_at)
    VALUES (81, '', '', 'page', '[]', '2026-01-01');
    DELETE FROM resilience_alert;
    INSERT INTO resilience_sign (key, kind, message, link, began_at) VALUES
        ('dependency:bank', 'breaker', '', '', '2026-01-01'),
        ('held:pay', 'held', '', '', '2026-01-01');
    INSERT INTO resilience_silence (key, ends_at) SELECT key, '2099-01-01' FROM resilience_sign;
''')
setup.migrate()
from resilience.db.models import Alert, Silence
print(Alert.objects.create(opened_at="2026-01-01 00:00Z").pk)
print(*Silence.objects.order_by("key").values_list("severity", flat=True))
"""
    assert run(sys.executable, "-c", program, env=embedded_in(tmp_path)) == "82\npage ticket\n"
