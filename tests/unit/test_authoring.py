import sys
import textwrap

import pytest

from resilience import InvalidValue, UsageError, agent, current, parallel
from tests.support import ROOT, run

pytestmark = pytest.mark.only_on("sqlite")


def test_defining_agents_needs_no_django_and_touches_no_file(tmp_path):
    program = (
        "import sys, resilience; resilience.agent(name='a')(lambda: 1);"
        "print([m for m in ('django', 'celery', 'psycopg') if m in sys.modules])"
    )
    assert run(sys.executable, "-c", program, cwd=tmp_path, env={"RESILIENCE_HOME": None}) == "[]\n"
    assert list(tmp_path.iterdir()) == []


def test_outside_a_task_an_agent_is_a_plain_function():
    @agent
    async def double(x: int) -> int:
        return 2 * x

    assert (double(2), double.map([1, 2]), parallel(lambda: double(3))) == (4, [2, 4], (6,))
    with pytest.raises(UsageError, match="No task is running"):
        current()


def test_misuse_is_refused_where_it_is_written():
    async def coroutine(): ...

    def generator():
        yield

    with pytest.raises(UsageError, match="generator"):
        agent(generator)
    with pytest.raises(InvalidValue, match="timeout must be above zero"):
        agent(timeout=0)(coroutine)
    with pytest.raises(InvalidValue, match="not a usable name"):
        agent(name="a/b")(coroutine)
    with pytest.raises(UsageError, match="functions, not results"):
        parallel(1, 2)


def test_a_users_mypy_sees_through_the_decorators(tmp_path):
    program = textwrap.dedent("""\
        from typing import assert_type
        from resilience import StepFailed, agent, parallel, tool, workflow

        @agent
        def count(text: str) -> int: return len(text)

        @agent(timeout=3)
        async def fetch(url: str, tries: int = 1) -> bytes: return b""

        @tool(read_only=True)
        def look(key: int) -> str: return ""

        @workflow
        def flow(text: str) -> int: return count(text)

        async def inner() -> None:
            assert_type(await fetch.aio("u"), bytes)

        assert_type(fetch("u"), bytes)
        assert_type(count.map(["a"]), list[int])
        assert_type(fetch.map(["a"], errors="collect", tries=2), list[bytes | StepFailed])
        assert_type(parallel(lambda: count("a"), lambda: look(1)), tuple[int, str])
        assert_type(flow.options(key="k").start("a").result(), int)
        count(1)  # wrong
        fetch("u", tries="2")  # wrong
        look.options(key="a")("1")  # wrong
        count.map([1])  # wrong
        flow.start(1)  # wrong
        flow.run()  # wrong
    """)
    (tmp_path / "mine.py").write_text(program)
    options = (
        "--strict",
        "--follow-imports=silent",
        "--config-file=",
        f"--cache-dir={ROOT}/.mypy_cache/user",
    )
    report = run(sys.executable, "-m", "mypy", *options, "mine.py", cwd=tmp_path, ok=False)
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    wrong = {n for n, line in enumerate(program.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report
