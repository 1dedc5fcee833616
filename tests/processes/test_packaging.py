"""The product as a user installs it: outside the checkout, in a virtual environment of its own."""

import re
import shutil
import sys
import zipfile

import httpx
import pytest
from playwright.sync_api import expect

from resilience.testing.servers import free_port
from tests.manual.pages import blocks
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
        assert {f"console/{path.relative_to(repository)}" for path in files} - names <= {
            "console/agents/ruff.toml"
        }
    assert {"resilience/py.typed", "resilience/diagnosis/library/01-engine.yaml"} <= names


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    found = tmp_path_factory.mktemp("venv") / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", found.parent)
    run(ROOT / ".ci" / "install", sys.executable, "--python", found / "python", wheel)
    return found


def test_the_demo_and_the_readmes_example_work_once_installed(programs, spawn, tmp_path):
    command, env = (programs / "resilience",), embedded_in(tmp_path / "home")

    demo = spawn.serve("demo", "--port", 0, env=env, command=command)
    assert demo.address.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=demo.address, follow_redirects=True) as browser:
        page = browser.get(re.search(r"Sign in +(\S+)", demo.output)[1]).text
        for asset in re.findall(r'"(/static/[^"]+)"', page):
            assert browser.get(asset).status_code == 200
        eventually(lambda: "task-1" in browser.get("/tasks/?status=succeeded").text)
    demo.terminate()

    example = blocks("README.md")[0]
    (tmp_path / "my_agents.py").write_text(example)
    spawn.serve("up", "--app", "my_agents.py", "--port", 0, env=env, command=command)
    printed = run(programs / "python", "my_agents.py", cwd=tmp_path, env=env)
    assert printed.strip() == re.search(r"# prints: (.*)", example)[1]


def test_the_tutorials_five_faults_are_repaired_from_the_browser(
    programs, spawn, tmp_path, chromium
):
    code, down = tmp_path / "refunds.py", tmp_path / "warehouse-is-down"
    code.write_text(blocks("docs/tutorial.md")[0])
    options = ("--app", code.name, "--reload", "--port", free_port())
    command, env = (programs / "resilience",), embedded_in(tmp_path / "home")
    server = spawn.serve("up", *options, env=env, command=command)
    page = chromium.new_page(base_url=server.address)
    page.goto(re.search(r"Sign in +(\S+)", server.output)[1])

    def start(number):
        page.locator("#to-workflows").click()
        page.get_by_role("link", name="Start refund_one_item").click()
        page.get_by_label("number", exact=True).fill(number)
        page.get_by_role("button", name="Start").click()

    def becomes(status):
        expect(page.locator("h1")).to_contain_text(status)

    start("A1")
    becomes("degraded")

    down.touch()
    start("A2")
    becomes("failed")
    down.unlink()
    page.locator("#to-overview").click()
    page.get_by_role("link", name="Resume all").click()
    page.get_by_label("Reason").fill("The warehouse is back.")
    page.get_by_role("button", name="Resume 1 task").click()
    expect(page.locator("#count-succeeded strong")).to_have_text("1")

    start("odd")
    becomes("failed")
    page.goto(f"{page.url.partition('?')[0]}?step=find_order")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("items", exact=True).fill("2")
    page.get_by_label("Reason").fill("It had two.")
    page.get_by_role("button", name="Save and resume").click()
    becomes("succeeded")

    start("gift")
    becomes("failed")
    code.write_text(re.sub(r" +assert .*\n", "", code.read_text()))
    eventually(lambda: server.output.count("is ready.") == 2)
    page.get_by_role("button", name="Resume", exact=True).click()
    becomes("succeeded")

    # By the command, since the process may die before a browser has its next page.
    run(*command, "start", "refund_one_item", "--input", '{"number": "crash"}', env=env)
    eventually(lambda: server.output.count("is ready.") == 3)
    page.goto("/tasks/5/")
    becomes("held")
    page.get_by_role("button", name="It happened").click()
    becomes("succeeded")
    paid = (tmp_path / "payments.txt").read_text().splitlines()
    assert paid == [f"{number} 2400" for number in ("A1", "A2", "odd", "gift", "crash")]
