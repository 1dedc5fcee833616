"""Matching, and what operators and upgrades do to the library."""

import functools
import uuid

import pytest

from resilience import Conflict, InvalidValue
from resilience.access.actors import Actor, Role
from resilience.diagnosis import pattern_editing
from resilience.diagnosis.causes import Symptoms
from resilience.diagnosis.library import shipped_patterns
from resilience.diagnosis.matching import Library
from resilience.diagnosis.pattern_dry_runs import classify_failure
from resilience.diagnosis.pattern_store import upgrade_to
from resilience.diagnosis.patterns import parse_patterns, read_pattern
from resilience.errors import Forbidden
from tests.support import COLLEAGUE, OPERATOR, add_pattern

FILE = """\
- name: own.ledger
  keywords: [账本已关闭, no]
  codes: 0123
  statuses: [503, 4XX]
  cause: Conflict

- name: own.second
  regex: 'job \\d+ is parked'
  cause: overloaded
"""


def winner(**failure):
    return classify_failure(OPERATOR, failure).pattern


def names(**filters):
    return [one.name for one in pattern_editing.list_patterns(OPERATOR, **filters)]


@pytest.mark.parametrize(
    ("condition", "fitting", "other"),
    [
        (
            {"exceptions": "a.deep.Oops"},
            {"classes": {"a.Oops", "Oops"}},
            {"classes": {"b.Oops", "Oops"}},
        ),
        ({"statuses": "5xx"}, {"message": "Error code: 502"}, {"status": 404}),
        ({"codes": "Busy_Now"}, {"message": "{'code': 'busy_now'}"}, {"message": "busy_now"}),
        ({"keywords": "a.b (c"}, {"message": "An A.B (C"}, {"message": "axb (c"}),
        ({"regex": r"job \d+"}, {"message": "JOB 7"}, {"message": "job x"}),
        ({"keywords": "job", "unless": "done"}, {"message": "job"}, {"message": "job done"}),
        ({"providers": "Groq"}, {"provider": "groq"}, {}),
        ({"tools": "pay_*"}, {"tool": "pay_refund"}, {"tool": "repay_loan"}),
        (
            {"models": "gpt-*", "statuses": 500},
            {"model": "GPT-5", "status": 500},
            {"model": "gpt-5"},
        ),
    ],
)
def test_each_condition_tells_failures_apart(condition, fitting, other):
    library = Library([read_pattern({"name": "p", "cause": "bug", **condition})])
    assert [library.diagnose(Symptoms(**one)).pattern for one in (fitting, other)] == ["p", ""]


def test_a_regex_that_would_backtrack_for_ever_and_a_huge_message_do_not_stall_it():
    library = Library([read_pattern({"name": "p", "cause": "bug", "regex": "(a+)+b"})])
    assert library.diagnose(Symptoms(message="a" * 2**20)).cause == "unknown"


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: f"\ufeff\n{text}\n\n".replace("\n", "\r\n").encode(),
        lambda text: text.replace("cause", "Cause"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    first, _ = parse_patterns(saved(FILE))
    assert (first.keywords, first.codes, first.statuses, first.cause) == (
        ("账本已关闭", "no"),
        ("0123",),
        ("503", "4xx"),
        "conflict",
    )


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (
            FILE + "- {name: third, keywords: x, cause: bugs}",
            r"Pattern 3 \(`third`\).* `cause`: Choose 'rate_limit', ",
        ),
        (FILE + "- {name: third, cause: bug}", "would match everything"),
        (FILE + "- {name: third, regex: '(?=x)', cause: bug}", "RE2 cannot compile it"),
        (
            FILE + "- {name: third, keyword: x, cause: bug}",
            "`keyword`: A pattern has no such field",
        ),
        (FILE + "- {name: third, keywords: a, keywords: b, cause: bug}", "`keywords` twice"),
        (FILE + FILE, "2 patterns named"),
        (FILE + "- &a [*a]", "an alias"),
        ("- " * 100_000, "too many levels"),
        ("name: x", "a list of patterns"),
        ("- a: b: c", "not valid YAML. At line 1, column 7"),
        ("- name: a\n\tcause: auth", "Line 2 is indented with a tab"),
        ("```yaml\n- name: a\n```", "Line 1 is a Markdown fence"),
        ("- name:\xa0a\n  cause: auth", "Line 1 has a no-break space"),
        (FILE.encode("utf-16"), "Save it as UTF-8"),
        (b" " * 9 * 2**20, "8 MiB"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_cause_and_changes_nothing(content, problem):
    with pytest.raises(InvalidValue, match=problem):
        pattern_editing.import_patterns(OPERATOR, content)
    assert names(origin="own") == []


def test_imported_patterns_come_first_and_an_export_imports_as_no_change():
    pattern_editing.import_patterns(OPERATOR, FILE)
    assert names()[:2] == ["own.ledger", "own.second"]
    assert winner(message="429 job 7 is parked") == "own.second"
    again = pattern_editing.import_patterns(OPERATOR, pattern_editing.export_patterns(OPERATOR))
    assert (again.added, again.changed, again.unchanged) == ([], [], len(shipped_patterns()) + 2)
    assert len(parse_patterns(pattern_editing.export_patterns(OPERATOR, changes_only=True))) == 2


def test_the_order_decides_and_can_be_changed():
    usual = winner(status=429)
    add_pattern(statuses=429, cause="quota")
    assert winner(status=429) == "own.test"
    pattern_editing.move_pattern(OPERATOR, "own.test", None)
    assert winner(status=429) == usual
    pattern_editing.move_pattern(OPERATOR, "own.test", usual)
    assert names().index(usual) == names().index("own.test") + 1


def test_a_stale_edit_is_refused_and_every_change_is_on_record():
    own = {"name": "own.x", "keywords": "x", "cause": "bug"}
    pattern_editing.save_pattern(OPERATOR, own, revision=0)
    pattern_editing.save_pattern(
        OPERATOR, own | {"examples": "x sk-abcdefghijklmnopqrstuv"}, "Seen today", revision=1
    )
    for revision in (0, 1):
        with pytest.raises(Conflict):
            pattern_editing.save_pattern(OPERATOR, own | {"cause": "auth"}, revision=revision)
    with pytest.raises(Forbidden):
        pattern_editing.save_pattern(Actor("vic", Role.VIEWER), own)
    detail = pattern_editing.show_pattern(OPERATOR, "own.x")
    assert detail.definition["examples"] == [{"message": "x [redacted]"}]
    assert (detail.history[0].fields, detail.history[0].reason) == (["examples"], "Seen today")


def test_an_upgrade_keeps_what_operators_changed_and_brings_the_rest():
    today = shipped_patterns()
    edited, untouched, dropped, dropped_but_edited = today[20:24]
    for one in (edited, dropped_but_edited):
        pattern_editing.save_pattern(OPERATOR, one.as_data() | {"advice": "Ours."})
    add_pattern(keywords="x", cause="bug")
    newer = [
        one.model_copy(update={"advice": "New.", "rank": one.rank + 1})
        for one in (edited, untouched)
    ]
    try:
        upgrade_to(newer)
        found = [
            (one.name, one.origin, one.advice) for one in pattern_editing.list_patterns(OPERATOR)
        ]
        assert found[1:] == [
            (edited.name, "changed", "Ours."),
            (untouched.name, "shipped", "New."),
            (dropped_but_edited.name, "own", "Ours."),
        ]
        assert (found[0][0], dropped.name in names()) == ("own.test", False)
        pattern_editing.remove_pattern(OPERATOR, edited.name)
        assert pattern_editing.show_pattern(OPERATOR, edited.name).advice == "New."
    finally:
        upgrade_to(today)


def own_pattern(by=OPERATOR, name="own.shared", **fields):
    pattern_editing.save_pattern(by, {"name": name, "keywords": "x", "cause": "bug", **fields})


def advice_of(name):
    return pattern_editing.show_pattern(OPERATOR, name).definition.get("advice")


@pytest.mark.parametrize("says_when", [True, False])
def test_an_older_export_does_not_silently_undo_a_colleague_s_edit(says_when):
    shared, mine = (f"own.{word}-{uuid.uuid4().hex}" for word in ("shared", "mine"))
    own_pattern(name=shared, advice="Old.")
    own_pattern(name=mine, advice="Draft.")
    older = pattern_editing.export_patterns(OPERATOR, changes_only=True).replace("Draft", "Final")
    older = older if says_when else older.partition("\n")[2]
    own_pattern(COLLEAGUE, shared, advice="Sam's.")
    import_older = functools.partial(pattern_editing.import_patterns, OPERATOR, older)

    with pytest.raises(Conflict, match=f"sam changed `{shared}`"):
        import_older()
    assert (advice_of(shared), advice_of(mine)) == ("Sam's.", "Draft.")
    [seen] = import_older(dry_run=True).later_changes

    assert import_older(later_changes="keep").changed == [mine]
    assert (advice_of(shared), advice_of(mine)) == ("Sam's.", "Final.")

    pattern_editing.remove_pattern(COLLEAGUE, shared)
    with pytest.raises(Conflict, match=f"sam deleted `{shared}`") as refused:
        import_older(later_changes="replace", based_on=seen.id)
    import_older(later_changes="replace", based_on=refused.value.current)
    assert advice_of(shared) == "Old."


def test_an_edited_export_conflicts_only_with_changes_that_came_after_it():
    own_pattern(COLLEAGUE, advice="First.")
    exported = pattern_editing.export_patterns(OPERATOR, changes_only=True)
    for advice in ("Second", "Third"):
        pattern_editing.import_patterns(OPERATOR, exported.replace("First", advice))
    own_pattern(COLLEAGUE, advice="Sam's.")
    with pytest.raises(Conflict, match="older than these changes"):
        pattern_editing.import_patterns(OPERATOR, exported.replace("First", "Fourth"))


def test_a_move_or_a_removal_is_refused_if_the_pattern_has_changed():
    own_pattern()
    own_pattern(COLLEAGUE, advice="Sam's.")
    with pytest.raises(Conflict, match=r"sam changed `advice` of `own\.shared`"):
        pattern_editing.move_pattern(OPERATOR, "own.shared", None, based_on="1")
    with pytest.raises(Conflict):
        pattern_editing.remove_pattern(OPERATOR, "own.shared", based_on="1")
    pattern_editing.remove_pattern(OPERATOR, "own.shared", based_on="2")
    assert names(origin="own") == []


def test_a_reset_pattern_counts_as_shipped_and_is_upgraded():
    today = shipped_patterns()
    last = today[-1]
    pattern_editing.save_pattern(OPERATOR, last.as_data() | {"advice": "Ours."})
    pattern_editing.remove_pattern(OPERATOR, last.name)
    assert names(origin="changed") == []
    try:
        upgrade_to([*today[:-1], last.model_copy(update={"advice": "New."})])
        assert advice_of(last.name) == "New."
    finally:
        upgrade_to(today)
