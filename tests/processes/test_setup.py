import json
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from resilience.db.keyring import keyring_path
from resilience.testing.servers import free_port
from tests.support import APP, ROOT, cli, embedded_in, run

MANAGE = (sys.executable, ROOT / "manage.py")
sqlite = pytest.mark.only_on("sqlite")
production = pytest.mark.only_on("postgres")


@sqlite
def test_the_migrations_match_the_models():
    assert "No changes" in run(*MANAGE, "makemigrations", "--check", "--dry-run")


def test_check_and_migrate_work_through_manage_py():
    assert "is up to date (0 migrations applied)" in run(*MANAGE, "migrate")
    report = run(*MANAGE, "check", "--app", APP)
    assert [line.split()[:2] for line in report.splitlines()] == [
        ["ok", name]
        for name in (
            *("database", "keyring", "archive", "broker", "agents"),
            *("contracts", "fallbacks", "tasks", "models", "workers"),
        )
    ]


def test_processes_that_start_together_share_one_new_schema_and_keyring(tmp_path, request):
    env = embedded_in(tmp_path / "home")
    if request.config.getoption("store") == "postgres":
        env["RESILIENCE_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    with ThreadPoolExecutor(3) as pool:
        reports = set(pool.map(lambda _: cli("check", env=env, cwd=tmp_path), range(3)))
    assert len(reports) == 1
    assert stat.S_IMODE((tmp_path / "home" / "keyring.json").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "home").stat().st_mode) == 0o700


@production
def test_a_worker_with_no_keyring_or_another_one_refuses_to_start(tmp_path):
    env = {"RESILIENCE_HOME": tmp_path}
    assert "keyring.json is missing" in cli("worker", "--app", APP, env=env, ok=False)
    assert "keyring.json is missing" in cli("web", env=env, ok=False)
    starting = (sys.executable, "-c", "from tests.apps.flows import napper; napper.start(0)")
    assert "keyring.json is missing" in run(*starting, env=env, cwd=ROOT, ok=False)
    theirs = {**json.loads(keyring_path().read_text()), "signing_keys": ["ab" * 32]}
    (tmp_path / "keyring.json").write_text(json.dumps(theirs))
    assert "is another keyring" in cli("worker", "--app", APP, env=env, ok=False)


@production
def test_production_waits_for_migrate_before_it_changes_a_schema(postgres):
    env = {"RESILIENCE_DATABASE_URL": postgres.new_database()}
    cli("migrate", env=env)
    run(*MANAGE, "migrate", "sessions", "zero", env=env)
    assert "run `resilience migrate`" in cli("list", env=env, ok=False)
    assert "1 migrations applied" in cli("migrate", env=env)


@production
def test_check_notices_weakened_durability(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET synchronous_commit = off")
    assert "synchronous_commit is off" in cli(
        "check", env={"RESILIENCE_DATABASE_URL": url}, ok=False
    )


@production
def test_production_is_clean_for_deployment_and_insists_on_tls(spawn):
    assert "no issues (2 silenced)" in run(*MANAGE, "check", "--deploy", "--fail-level", "WARNING")
    web = spawn.serve("web", "--port", 0)
    assert "code=" not in web.output
    public = {"Host": "console.example"}
    plain = httpx.get(f"{web.address}/sign-in/", headers=public)
    assert plain.headers["location"] == "https://console.example/sign-in/"
    assert httpx.get(f"{web.address}/healthz", headers=public).status_code == 200
    behind_tls = {**public, "X-Forwarded-Proto": "https"}
    secure = httpx.get(f"{web.address}/sign-in/", headers=behind_tls)
    assert "Secure" in secure.headers["set-cookie"]
    assert secure.headers["strict-transport-security"] == "max-age=31536000"
    assert (
        "--accent" in httpx.get(f"{web.address}/static/console/base.css", headers=behind_tls).text
    )


@production
def test_hsts_covers_subdomains_and_is_preloaded_only_when_asked(spawn):
    web = spawn.serve("web", "--port", 0, env={"RESILIENCE_HSTS": "includeSubDomains, preload"})
    answer = httpx.get(f"{web.address}/sign-in/", headers={"X-Forwarded-Proto": "https"})
    assert answer.headers["strict-transport-security"].endswith("; includeSubDomains; preload")
    assert "may list only" in cli("web", "--port", 0, env={"RESILIENCE_HSTS": "yes"}, ok=False)


@sqlite
@pytest.mark.parametrize(
    ("env", "problem"),
    [
        ({"RESILIENCE_DATABASE_URL": "mysql://a:hunter22@b/c"}, "must start with postgresql://"),
        ({"RESILIENCE_DATABASE_URL": "postgresql://a:hunter22@[/c"}, "not a valid PostgreSQL URL"),
        ({"RESILIENCE_DATABASE_URL": "postgresql://a:hunter22@127.0.0.1:{port}/c"}, "refused"),
        ({"RESILIENCE_REDIS_URL": "redis://:hunter22@127.0.0.1:{port}"}, "Set both"),
    ],
)
def test_bad_settings_are_named_and_no_password_is_printed(env, problem):
    output = cli("list", env={k: v.format(port=free_port()) for k, v in env.items()}, ok=False)
    assert problem in output
    assert "hunter22" not in output


FLOW = "from resilience import workflow\n@workflow\ndef {}() -> None: ...\n"


@sqlite
@pytest.mark.parametrize(
    ("files", "app", "expected"),
    [
        ({"agents/a.py": FLOW.format("one"), "agents/b.py": "import a"}, None, "workflows: one"),
        (
            {"p/__init__.py": "", "p/a.py": FLOW.format("one"), "p/b.py": "from . import a"},
            "p",
            ": one",
        ),
        ({"p/__init__.py": "", "p/a.py": FLOW.format("one")}, "p.a", "workflows: one"),
        ({"a.py": "\ufeff" + FLOW.format("one").replace("\n", "\r\n")}, "a.py", "workflows: one"),
        ({}, "nowhere.py", "FAIL agents    There is no file or folder"),
        ({"a.py": "x = 1"}, "a.py", "FAIL agents    No @workflow"),
        ({"a.py": "1 / 0"}, "a.py", "FAIL agents    `a` failed to load"),
        (
            {"json.py": FLOW.format("one")},
            "json.py",
            "FAIL agents    {tmp}/json.py has the name of",
        ),
        (
            {"d/a.py": FLOW.format("one"), "d/b.py": FLOW.format("one")},
            "d",
            "FAIL agents    Two workflows",
        ),
    ],
)
def test_apps_load_from_files_folders_and_modules(tmp_path, files, app, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = (sys.executable, "-P", "-m", "console", "check", *(("--app", app) if app else ()))
    assert expected.format(tmp=tmp_path) in run(*command, cwd=tmp_path, ok="FAIL" not in expected)
