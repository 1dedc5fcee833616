"""Runs each of the manual's examples, among stand-ins for the names that it takes for granted."""

import json
import re
import sys
import textwrap
import types
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

import resilience
from resilience import agent, tool, workflow
from resilience.authoring.definitions import registry


class Thing(BaseModel):
    id: str = "1"
    name: str = "a"
    customer: str = "ann"
    score: int = 1
    outcome: str = ""
    covered: bool = True


class Opinion(BaseModel):
    answer: str
    confidence: float = 1
    statutes: str = ""
    reasoning: str = ""
    cases: str = ""
    next_steps: str = ""


def stand_ins():
    def simple(kind, name):
        def step(first: Any = None, second: Any = None, style: str = "") -> None: ...

        return kind(name=name)(step)

    @agent
    def judge(application: Thing) -> Thing: ...

    @agent
    def write_brief(symbol: str, headlines: list[str]) -> str | None: ...

    @agent
    def give_opinion(question: str) -> Opinion: ...

    @agent
    def answer_ticket(ticket: str) -> Opinion: ...

    @agent
    def work_out_budget(sights: list[Thing]) -> None: ...

    @agent
    def write_itinerary(wish: Thing) -> list[Thing]: ...

    @workflow
    def market_brief(symbol: str, headlines: list[str]) -> None: ...

    @agent
    def summarise(document: Thing, style: str) -> str:
        return style

    own = dict(locals())
    kinds = {tool: "refund make_label", workflow: "write_report notify_all"}
    kinds[agent] = "fetch_policy fetch_history pick_sights latest_quote"
    return {
        **{name: getattr(resilience, name) for name in resilience.__all__},
        **{name: simple(kind, name) for kind, names in kinds.items() for name in names.split()},
        **dict.fromkeys(
            [
                "Claim",
                "Verdict",
                "Policy",
                "Order",
                "Price",
                "Receipt",
                "Label",
                "Sight",
                "Day",
                "Wish",
                "Ticket",
                "Reply",
            ],
            Thing,
        ),
        **{"Annotated": Annotated, "Any": Any, "Field": Field, "timedelta": timedelta},
        **dict.fromkeys(("claim", "order"), Thing()),
        **{"documents": [Thing()], "number": "7", "order_id": "A1", "cents": 5},
        "payments": resilience.dependency("payments"),
        **own,
    }


@pytest.mark.parametrize("example", json.loads(Path("examples.json").read_text()))
def test_example(example, harness, monkeypatch):
    from resilience.worker.catalog import describe

    Path("claim.pdf").write_bytes(b"%PDF")
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    names = vars(module)
    names.update(stand_ins())
    if re.search(r"^(with saga|sleep\(|\w+ = ask\()", example, re.MULTILINE):
        example = f"@workflow\ndef around() -> None:\n{textwrap.indent(example, '    ')}"
    exec(example, names)
    for definition in registry.all():
        describe(definition)
    if "around" in names:
        assert harness.finish(names["around"].start()).status == "succeeded"
    for name in [name for name in names if name.startswith("test_")]:
        names[name](harness)
