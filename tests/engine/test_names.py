import contextlib
import re
import sys
import types

import pytest

from resilience import UsageError, agent, parallel, saga, tool, workflow
from resilience.authoring.functions.registry import registry
from tests.support import stopped, task_of

pytestmark = pytest.mark.only_on("sqlite")

FACTORY = """
from resilience import agent, tool, workflow

def make(region, **options):
    @{kind}(**options)
    def export_rows() -> str:
        return region
    return export_rows
"""


@pytest.fixture
def load(monkeypatch):
    """Gives a function that runs code as a module's top level, as an import or a cell does."""
    for table in ("_latest", "_loaded"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))
    registry._loaded.clear()
    module = types.ModuleType("exports")
    monkeypatch.setitem(sys.modules, "exports", module)

    def run(code):
        exec(compile(code, "exports.py", "exec"), vars(module))
        return module

    return run


@pytest.mark.parametrize("kind", ["workflow", "agent", "tool"])
def test_two_products_of_one_factory_are_refused_by_name(load, kind):
    app = load(FACTORY.format(kind=kind) + "eu = make('eu')\nus = make('us')")
    [clash] = registry.clashes()
    assert f"Two {kind}s are named `export_rows`" in clash
    assert re.findall(r"line \d+", clash) == ["line 9", "line 10"]
    assert clash in stopped(task_of(lambda: app.eu()))
    if kind == "workflow":
        with pytest.raises(UsageError, match="Two workflows are named"):
            app.eu.start()


@pytest.mark.parametrize(
    "code",
    [
        "made = [make(region) for region in 'ab']",
        "for n in range(2):\n    @workflow\n    def each(n=n): return n",
        "@workflow\ndef twice(): return 1\n@workflow\ndef twice(): return 2",
        "class A:\n    def go(self): ...\nagent(A().go), agent(A().go)",
    ],
)
def test_a_name_that_one_module_gives_twice_is_a_clash(load, code):
    load(FACTORY.format(kind="workflow") + code)
    assert len(registry.clashes()) == 1


def test_products_with_their_own_names_or_the_same_values_are_no_clash(load):
    made = "eu, us = make('eu', name='eu'), make('us', name='us')\nmake('uk'), make('uk')"
    app = load(FACTORY.format(kind="workflow") + made)
    assert registry.clashes() == []
    assert (app.eu.run(), app.us.run()) == ("eu", "us")


def test_a_reload_or_another_cell_redefines_a_name(load):
    first = load(FACTORY.format(kind="workflow") + "flow = make('old')").flow
    second = load(FACTORY.format(kind="workflow") + "flow = make('new')").flow
    assert registry.clashes() == []
    assert task_of(lambda: [first(), second()]).run() == ["old", "new"]


def test_a_task_cannot_take_the_name_of_a_loaded_workflow(load):
    app = load(FACTORY.format(kind="workflow") + "eu = make('eu')")
    assert "Two workflows are named" in stopped(task_of(lambda: app.make("us")()))
    assert registry.find("workflow", "export_rows") is app.eu


def test_definitions_made_in_a_task_each_run_their_own_code():
    undone = []

    def branch(region):
        @agent
        def greet() -> str:
            return region

        @workflow
        def child_of_region() -> str:
            return region

        return greet, child_of_region

    def book(region):
        @tool
        def reserve_in_region() -> None: ...

        @reserve_in_region.undo
        def release(_: None) -> None:
            undone.append(region)

        reserve_in_region()

    def flow() -> list:
        steps = [*branch("eu"), *branch("us")]
        with contextlib.suppress(ValueError), saga():
            book("eu")
            book("us")
            raise ValueError("full")
        return parallel(*steps)

    assert task_of(flow).run() == ["eu", "eu", "us", "us"]
    assert undone == ["us", "eu"]
