"""A new user's way in: a first project, its tests, and edits that are picked up."""

import json
import shutil
import sys

import pytest

from resilience.db.models import Task
from tests.support import ROOT, cli, embedded_in, eventually, run

pytestmark = pytest.mark.only_on("postgres")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")


def test_the_first_project_passes_its_tests_runs_with_no_key_and_reloads(spawn, tmp_path):
    env = embedded_in(tmp_path / "home") | {"OPENAI_API_KEY": None}
    here, code = {"cwd": tmp_path, "env": env}, tmp_path / "agents" / "support.py"
    cli("init", **here)
    assert "3 passed" in run(*PYTEST, **here)
    assert not (tmp_path / "home").exists()
    server = spawn.serve("up", "--reload", "--port", 0, env=env)

    def answer(ticket):
        task = cli(
            "start", "support", "--input", json.dumps({"customer": "a", "ticket": ticket}), **here
        )
        return eventually(lambda: json.loads(cli("show", task.strip(), "--json", **here))["output"])

    assert answer("I was charged twice.").startswith("Refunded 500")
    edited = code.read_text().replace("No refund is due.", "We will write back.")
    code.write_text("def broken(")
    eventually(lambda: "SyntaxError" in server.output)
    code.write_text(edited)
    eventually(lambda: server.output.count("is ready.") == 2)
    assert answer("Hello") == "We will write back."
    # An edit that keeps the file's size and time must not be hidden by its bytecode.
    edited, draft = edited.replace("will write", "will phone"), tmp_path / "draft"
    draft.write_text(edited)
    shutil.copystat(code, draft)
    draft.replace(code)
    eventually(lambda: server.output.count("is ready.") == 3)
    assert answer("Hello") == "We will phone back."
    assert f"Store: SQLite at {tmp_path}/home" in cli("show", 99, **here, ok=False)
    assert "Nothing was written" in cli("init", **here, ok=False)
    assert code.read_text() == edited
    server.terminate()
    assert (server.wait(30), server.output.count("Stopping.")) == (0, 3)


def test_the_harness_does_what_it_says_and_leaves_the_configured_store_and_model_alone(
    tmp_path, receiver
):
    shutil.copy(ROOT / "tests" / "apps" / "users_tests.py", tmp_path / "test_mine.py")
    shutil.copy(ROOT / "tests" / "apps" / "harness_races.py", tmp_path / "test_races.py")
    settings = f'[models.large]\nmodel = "real"\nbase_url = "{receiver.url}"\n'
    (tmp_path / "resilience.toml").write_text(settings)
    assert "9 passed" in run(*PYTEST, cwd=tmp_path)
    assert (receiver.calls, Task.objects.count()) == ([], 0)


def test_the_harness_refuses_a_store_that_is_not_its_own(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "from resilience import workflow\n"
        "workflow(name='early')(lambda: 1).start()\n"
        "def test_late(harness): pass\n"
    )
    assert "has already chosen PostgreSQL" in run(*PYTEST, cwd=tmp_path, ok=False)


def test_check_refuses_a_secret_in_a_type_and_an_example_that_breaks_its_contract(tmp_path):
    (tmp_path / "mine.py").write_text("""
from pydantic import BaseModel, SecretStr
from resilience import agent, workflow
class Login(BaseModel):
    password: SecretStr
@agent(examples=[{"n": 1}, {"n": -1}])
def sign_in(n: int) -> Login: ...
@sign_in.requires
def is_positive(n: int) -> bool: return n > 0
@workflow
def flow() -> None: ...
""")
    report = cli("check", "--app", tmp_path / "mine.py", ok=False)
    [secret, example] = (line for line in report.splitlines() if line.startswith("FAIL"))
    assert "`password` is a secret" in secret
    assert "Example 2 of `sign_in`" in example
