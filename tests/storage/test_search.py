"""One search over every tier."""

import operator
import random
from typing import Annotated, Any

import pytest
from pydantic import BaseModel

from resilience import Sensitive, agent, workflow
from resilience.access.actors import Actor, Role
from resilience.archive.checkpoint_search import Search, list_checkpoints
from resilience.archive.storage_settings import set_lifecycle
from resilience.db.models import Definition
from resilience.diagnosis.failure_list import list_failures
from resilience.errors import Forbidden, InvalidValue
from resilience.monitoring.task_list import list_tasks
from tests.storage.lending import Lender, archive, found, is_archived, ran, rows_of
from tests.support import ADMIN, OPERATOR, VIEWER, shown

COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
}


def echoes(values):
    @agent
    def echo(value: Any) -> Any:
        return value

    return ran(workflow(name="echoes")(lambda: len(echo.map(values, limit=1))))


def test_pages_of_any_size_give_each_match_once_in_order_across_the_tiers():
    chance, lender, points = random.Random(8), Lender(), {}
    for cold in (0, None, None, "stays"):
        made = [lender.task(points=chance.randrange(590, 610)) for _ in range(6)]
        points |= {task.id: task.args[1] for task in made}
        if cold != "stays":
            archive(cold)
            # It is now in the database, and still in a file.
            shown(chance.choice(made))
    assert {one.tier for one in list_checkpoints(OPERATOR).results} == {"database", "warm", "cold"}
    for _ in range(12):
        sign, bound, size = (
            chance.choice(list(COMPARE)),
            chance.randrange(590, 610),
            chance.randint(1, 9),
        )
        seen, cursor = [], ""
        while cursor is not None:
            page = list_checkpoints(
                OPERATOR, where=f"credit_score {sign} {bound}", before=cursor, limit=size
            )
            seen += [(one.task, one.output["credit_score"]) for one in page.results]
            cursor = page.next
        assert seen == [one for one in reversed(points.items()) if COMPARE[sign](one[1], bound)]


@pytest.mark.parametrize("way", ["in", "out"])
def test_a_task_that_changes_tier_during_a_search_is_found_once(monkeypatch, way):
    task, batches = Lender().task(points=1), Search._in_database
    moves = [archive] if way == "in" else [lambda: shown(task)] * bool(archive())

    def racing(search):
        found_so_far = list(batches(search)) if way == "out" else None
        search.files = lambda files=search.files(): files  # noqa: B008
        while moves:
            moves.pop()()
        return iter(found_so_far) if way == "out" else batches(search)

    monkeypatch.setattr(Search, "_in_database", racing)
    assert found(where="credit_score = 1") == [(task.id, "score")]


def test_a_trace_a_version_an_input_and_a_scope_each_narrow_it():
    lender = Lender()
    old = lender.task("Old")
    input_hash, trace_id = rows_of(old)[0].input_hash, shown(old).trace_id
    archive()
    new = lender.task("Old")
    both = [(new.id, "score"), (old.id, "score")]
    assert found(input_hash=input_hash.upper()) == found(agent="score", version="7") == both
    assert found(trace_id=f"00-{trace_id}-{'1' * 16}-01") == [(old.id, "decide"), (old.id, "score")]
    assert found(task=old.id, where=". = yes") == [(old.id, "decide")]
    assert found(agent="score", version="8") == []
    assert found(Actor("t", Role.OPERATOR, frozenset({"other"}))) == []
    assert is_archived(old)


@pytest.mark.parametrize("is_moved", [False, True])
def test_what_each_kind_of_test_matches(is_moved):
    big = 2**53
    echoes([
        {"n": 5}, {"n": "5"}, {"n": True}, {"n": None}, {"N": 5}, {"n": 5.5, "城": "Oslo"},
        {"a": {"b": [1, {"c": "It's O'Hara\x00"}]}}, {"n": big + 1}, {"n": big}, [5], 5,
        {"x/y~": 1}, {"n": 4, "long": "word " * 60_000}, {"t": "x'; DROP TABLE given; --"},
        {"credit score": 5, "a": {"b.c": {'say "no"': 1}}},
    ])  # fmt: skip
    if is_moved:
        archive()
    for where, expected in {
        "n = 5": [0],
        'n == "5"': [1],
        "n = TRUE": [2],
        "n = null": [3],
        "n>=4 AND n<6": [0, 5, 12],
        "城 = Oslo": [5],
        'a.b[1].c ~ "o\'hara"': [6],
        f"n = {big + 1}": [7],
        "[0] = 5": [9],
        ". = 5": [10],
        "x/y~ = 1": None,
        '"x/y~" = 1': [11],
        '"credit score" < 6': [14],
        "['credit score'] = 5 and a.'b.c'.\"say \\\"no\\\"\" = 1": [14],
        "credit score < 6": None,
        '"" = 5': [],
        '"\\u0000" = 5': [],
        '"*" = 5': [],
        "long ~ WORD": [12],
        "n ~ 5": [1],
        't = "x\'; DROP TABLE given; --"': [13],
        "t);DROP/**/TABLE/**/given;-- = 1": [],
        "$..* = 5": [],
        "n <": None,
        "n < null": None,
        "n = 5 or n = 6": None,
        "n = 1e999": None,
        'n = "\\ud800"': None,
        " and ".join(["n = 1"] * 9): None,
    }.items():
        if expected is None:
            with pytest.raises(InvalidValue):
                found(where=where)
        else:
            assert [path for _, path in found(where=where)][::-1] == [
                f"echo[{n}]" for n in expected
            ], where


class Applicant(BaseModel):
    ssn: Annotated[str, Sensitive]
    age: int


@pytest.fixture
def applicant():
    @agent
    def look_up() -> Applicant:
        return Applicant(ssn="078-05-1120", age=40)

    @agent
    def file_away(who: Applicant) -> dict:
        return {"reference": f"case {who.ssn}", "copy": who.ssn, "age": who.age}

    @workflow
    def apply() -> None:
        raise ValueError(f"no luck with {file_away(look_up())['copy']}")

    yield ran(apply)
    Definition.objects.filter(name="look_up").delete()


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_viewer_cannot_probe_a_masked_value_wherever_it_has_reached(applicant, is_moved):
    if is_moved:
        archive()
    assert len(found(VIEWER, where="age = 40")) == 2
    for probe in ("copy ~ 078", "copy ~ 999", "reference ~ 078-05", "age = 40 and copy > '0'"):
        assert found(VIEWER, where=probe) == []
    assert len(found(where="reference ~ 078-05")) == 1
    for filters in ({"where": "ssn ~ 078"}, {"where": "x.ssn ~ 999"}, {"input_hash": "0" * 64}):
        with pytest.raises(Forbidden):
            found(VIEWER, **filters)
    seen = repr((list_tasks(VIEWER), list_failures(VIEWER)))
    assert "no luck with [masked]" in seen
    assert "078-05" not in seen
    assert is_archived(applicant) == is_moved


def test_what_cannot_be_masked_from_deep_storage_is_withheld(s3, applicant):
    set_lifecycle(ADMIN, cold_class="GLACIER")
    archive(cold=0)
    assert "078-05" in repr(list_tasks(OPERATOR))
    assert "078-05" not in repr((list_tasks(VIEWER), list_failures(VIEWER)))
