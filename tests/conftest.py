"""Each pytest process uses one store, chosen with --store, and starts the servers that it needs."""

import contextlib
import gc
import itertools
import os
import shutil
import sys
import tempfile
import time
import uuid

import pytest
from hypothesis import HealthCheck, settings

from resilience.testing.servers import PostgresServer, RedisServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SERVERS = pytest.StashKey[tuple]()
# With --short, a test that names no store runs only on that of the first place here that has it.
SHORT_RUN = {
    "tests/console/": "postgres",
    "tests/degrading/": "sqlite",
    "tests/effects/test_across_tasks.py": "postgres",
    "tests/effects/test_state_machine.py": "postgres",
    "tests/effects/": "sqlite",
    "tests/engine/test_transitions.py": "postgres",
    "tests/engine/": "sqlite",
    "tests/objectives/": "postgres",
    "tests/processes/test_dependencies.py": "postgres",
    "tests/processes/test_workers.py": "postgres",
    "tests/recovery/": "sqlite",
    "tests/repairs/": "postgres",
}


def pytest_addoption(parser):
    parser.addoption("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.addoption("--short", action="store_true", help="run the slow folders on one store only")


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(store): the test belongs to one store's run")
    config.addinivalue_line("markers", "slow: `make quick` leaves the test out")
    # Otherwise each process that a test starts would compile its imports again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        # This process only hands out tests. Each of its workers has a store of its own.
        return
    # For the tests that run pytest as a user would. These plugins are slow to load.
    slow = ("langsmith_plugin", "schemathesis", "hypothesispytest")
    os.environ["PYTEST_ADDOPTS"] = " ".join(f"-p no:{plugin}" for plugin in slow)
    # At Python's default of 700, this process would spend much of its time collecting garbage.
    gc.set_threshold(50_000)
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    # A developer's own installation must never be the one under test.
    for name in [name for name in os.environ if name.startswith("RESILIENCE_")]:
        del os.environ[name]
    os.environ["RESILIENCE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
    # Playwright keeps an event loop running on the tests' thread.
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
    if config.getoption("store") == "postgres":
        postgres, redis = stack.enter_context(PostgresServer()), stack.enter_context(RedisServer())
        config.stash[SERVERS] = postgres, redis
        os.environ["RESILIENCE_DATABASE_URL"] = postgres.new_database()
        os.environ["RESILIENCE_REDIS_URL"] = redis.url
        os.environ["RESILIENCE_ARCHIVE"] = stack.enter_context(tempfile.TemporaryDirectory())

    from resilience.db.setup import configure_django, open_store

    configure_django("console.settings")
    open_store()
    from resilience.worker.in_process import local_runner

    stack.callback(local_runner().leave)
    # So each wait in this process leads to a replay, which many tests are there to prove right.
    # Workers in other processes park, and so does this one in a test that uses `parking`.
    local_runner().parking.limits = local_runner().parking.limits._replace(tasks=0)


def pytest_collection_modifyitems(config, items):
    """`make test` runs both stores, so every test runs at least once."""

    store = config.getoption("store")

    def belongs(item):
        if marker := item.get_closest_marker("only_on"):
            return marker.args[0] == store
        places = SHORT_RUN.items() if config.getoption("short") else ()
        stores = (only for place, only in places if item.nodeid.startswith(place))
        return next(stores, store) == store

    config.hook.pytest_deselected(items=[item for item in items if not belongs(item)])
    items[:] = filter(belongs, items)
    # What has been imported by now never becomes garbage, and each full collection would visit it.
    gc.freeze()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _no_leftover_tasks():
    yield
    from django.db import connection, transaction
    from django.db.models import F

    from resilience.db import models
    from resilience.db.cached_settings import FRESH_SECONDS, note_change
    from resilience.db.models import Dependency, FailureGroup, FailurePattern, Task
    from resilience.dependencies.breakers import Condition
    from resilience.dependencies.shared_state import condition_of, parse_condition
    from resilience.diagnosis.pattern_store import patterns_in_force
    from resilience.fallback_rules.rule_store import controls_in_force
    from resilience.fallback_rules.rule_warnings import counters
    from resilience.tasks.results import served_workflows
    from resilience.worker import celery_adapter

    # A command that ran in this process has muted it.
    celery_adapter._is_muted = False
    connection.close()
    if _with_rows(models.Schedule, models.BulkJob):
        _empty(models.Schedule)
        models.BulkJob.objects.update(state="stopped")
    # Fenced first, so that no worker adds a row in the middle of the deletion.
    Task.objects.update(status="cancelled", epoch=-1, worker_id=None, wake_at=None)
    _empty(Task)
    _empty(FailureGroup)
    _empty_the_archive()
    counters().send()
    with transaction.atomic():
        # This waits for a review of the alerts that is in progress, and voids one that has begun.
        models.Setting.write("alerts reviewed", str(time.time()))
        _empty(
            *(models.RuleCounter, models.RuleWarning, models.BulkJob, models.SignInCount),
            *(models.Rollup, models.Destination, models.AlertCondition, models.Alert),
            *(models.Silence, models.Target, models.workers.Failover),
        )
    with transaction.atomic():
        models.Setting.write("incidents reviewed", "")
        _empty(models.Incident)
    settings = (models.FallbackRule, models.AgentSwitch, models.Experiment, models.Drill)
    if _empty(*settings, models.WorkflowPause):
        models.AuditEntry.objects.filter(task_id=None).delete()
        note_change("controls")
        controls_in_force().get(within=0)
        if served_workflows():
            time.sleep(FRESH_SECONDS)
    if (changed := FailurePattern.objects.exclude(definition=F("shipped"))).exists():
        changed.filter(shipped="").delete()
        changed.update(definition=F("shipped"))
        note_change("patterns")
        patterns_in_force().get(within=0)
    for name, text in Dependency.objects.values_list("name", "condition"):
        if (stored := parse_condition(text)) != Condition(stored.declared):
            condition_of(name).view(within=0)
            condition_of(name).update(lambda old: Condition(old.declared))
    connection.close()


def _with_rows(*models):
    """Those whose tables have rows. Most have none, and the ORM is slow to find that out."""
    from django.db import connection

    questions = (f"EXISTS (SELECT 1 FROM {model._meta.db_table})" for model in models)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(questions)}")
        return list(itertools.compress(models, cursor.fetchone()))


def _empty(*models):
    """Delete every row of these models, and return how many there were."""
    return sum(model.objects.all().delete()[0] for model in _with_rows(*models))


def _empty_the_archive():
    from resilience.archive.bundles import sweep
    from resilience.db import blobs, models

    _empty(models.BlobUse, models.Erasure, models.Tombstone, models.Effect)
    models.Setting.objects.filter(name="lifecycle").delete()
    # Or tasks would stay in the database for an earlier test's exporter of spans.
    models.JobLease.objects.filter(name="export spans").delete()
    if _with_rows(models.Bundle):
        models.Bundle.objects.update(state="retired")
        sweep()
    if _with_rows(models.Blob):
        blobs.remove_unheld()


@pytest.fixture
def parking():
    """This process parks waiting passes, as a worker does by default."""
    from resilience.worker.in_process import local_runner
    from resilience.worker.parking import ParkingLimits

    parked = local_runner().parking
    before, parked.limits = parked.limits, ParkingLimits()
    yield parked
    parked.limits = before
    parked.drop_all()


@pytest.fixture
def postgres(request):
    return request.config.stash[SERVERS][0]


@pytest.fixture
def redis(request):
    return request.config.stash[SERVERS][1]


@pytest.fixture
def spawn(tmp_path):
    from tests.support import Spawner

    with Spawner(tmp_path) as spawner:
        yield spawner


@pytest.fixture
def shop(monkeypatch):
    from resilience.testing.shop import Shop

    started = Shop().start()
    monkeypatch.setenv("SHOP_URL", started.url)
    yield started
    started.stop()


@pytest.fixture
def model(monkeypatch, tmp_path):
    """A scripted server, named `default` in a file that the test's workers read too."""
    from resilience.testing.models import ModelServer

    with ModelServer() as server:
        server.settings = tmp_path / "resilience.toml"
        server.settings.write_text(
            f'[models.default]\nmodel = "asked-for"\nbase_url = "{server.base_url}"\n'
        )
        monkeypatch.setenv("RESILIENCE_MODELS", str(server.settings))
        yield server


@pytest.fixture
def diary(tmp_path):
    from tests.apps.diary import Diary

    return Diary(tmp_path)


@pytest.fixture
def receiver():
    from tests.receiver import Receiver

    with Receiver() as started:
        yield started


@pytest.fixture(scope="session")
def s3_address():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(s3_address, monkeypatch):
    """The archive is in a new bucket that keeps versions, here and in new processes."""
    import boto3

    from resilience.archive.bundles import sweep
    from resilience.db import object_store
    from resilience.db.blobs import remove_unheld
    from resilience.db.models import BlobUse, Bundle, Setting
    from resilience.db.s3 import Bucket

    name = uuid.uuid4().hex
    settings = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
    settings |= {"AWS_ENDPOINT_URL": s3_address, "AWS_DEFAULT_REGION": "us-east-1"}
    settings |= {"AWS_EC2_METADATA_DISABLED": "true", "RESILIENCE_ARCHIVE": f"s3://{name}/ours"}
    for setting, value in settings.items():
        monkeypatch.setenv(setting, value)
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    client.bucket = name
    bucket = Bucket(f"s3://{name}/ours/{Setting.read('installation')}")
    monkeypatch.setattr(object_store, "place", lambda: bucket)
    yield client
    Bundle.objects.update(state="retired")
    sweep()
    BlobUse.objects.all().delete()
    remove_unheld()


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    installed = map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))
    program = os.environ.get("CHROMIUM") or next(filter(None, installed), None)
    assert program, "Chromium is not installed; `make test` installs it"
    with sync_playwright() as playwright:
        # Without a graphics card, Chromium would emulate one, which is slower than using none.
        options = ["--disable-quic", "--disable-gpu", "--disable-software-rasterizer"]
        # Two helper processes fewer, and no animation to paint while a test waits.
        options += ["--in-process-gpu", "--enable-features=NetworkServiceInProcess2"]
        options += ["--force-prefers-reduced-motion"]
        yield playwright.chromium.launch(executable_path=program, args=options)
