"""The product as a user installs it: outside the checkout, in a virtual environment of its own."""

import re
import shutil
import sys
import zipfile

import httpx
import pytest

from tests.support import ROOT, embedded_in, eventually, run

pytestmark = [pytest.mark.only_on("sqlite"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What would be committed, as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "test")):
        run(*git, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from git, as pip does for someone who installs from there."""
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, f"git+file://{repository}")
    return next(folder.glob("*.whl"))


def test_the_wheel_has_two_packages_and_all_their_data(wheel, repository):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {
        "resilience",
        "console",
    }
    for folder in ("templates", "static", "agents"):
        files = (path for path in (repository / folder).rglob("*") if path.is_file())
        assert {f"console/{path.relative_to(repository)}" for path in files} <= names
    assert {"resilience/py.typed", "resilience/store/library/01-engine.yaml"} <= names


def test_the_demo_and_the_readmes_example_work_once_installed(wheel, spawn, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    pip = (sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile")
    run(*pip, "-c", ROOT / "requirements.txt", wheel)
    command, env = (programs / "resilience",), embedded_in(tmp_path / "home")

    demo = spawn.serve("demo", "--port", 0, env=env, command=command)
    assert demo.address.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=demo.address, follow_redirects=True) as browser:
        page = browser.get(re.search(r"Sign in +(\S+)", demo.output)[1]).text
        for asset in re.findall(r'"(/static/[^"]+)"', page):
            assert browser.get(asset).status_code == 200
        eventually(lambda: "task-1" in browser.get("/tasks/?status=succeeded").text)
    demo.terminate()

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "my_agents.py").write_text(example)
    spawn.serve("up", "--app", "my_agents.py", "--port", 0, env=env, command=command)
    printed = run(programs / "python", "my_agents.py", cwd=tmp_path, env=env)
    assert printed.strip() == re.search(r"# prints: (.*)", example)[1]
