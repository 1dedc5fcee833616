import json
from collections import Counter
from statistics import mean

import pytest

from console.pages.diagnosis import as_definition, as_form
from resilience.diagnosis.library import shipped_patterns
from resilience.diagnosis.matching import Library, classify
from resilience.diagnosis.patterns import read_pattern
from tests.support import ROOT

pytestmark = pytest.mark.only_on("sqlite")


def test_a_keyword_matches_however_its_accents_and_spaces_are_encoded():
    forms = ("gesperrt f\u00fcr heute", "gesperrt\xa0fu\u0308r heute")
    for keyword, message in (forms, forms[::-1]):
        given = {"name": "own.a", "keywords": keyword, "cause": "quota", "examples": message}
        pattern = read_pattern(given)
        assert Library([pattern]).diagnose(pattern.examples[0].symptoms()).pattern == "own.a"


def test_every_pattern_has_examples_and_wins_each_of_them():
    library = Library(shipped_patterns())
    assert [pattern.name for pattern in library.patterns if not pattern.examples] == []
    shadowed = [
        (pattern.name, winner, example.message)
        for pattern in library.patterns
        for example in pattern.examples
        if (winner := library.diagnose(example.symptoms()).pattern) != pattern.name
    ]
    assert shadowed == []


def test_there_are_enough_patterns_each_with_a_name_and_rank_of_its_own():
    patterns = shipped_patterns()
    assert len(patterns) >= 137
    assert Counter(pattern.name for pattern in patterns).most_common(1)[0][1] == 1
    assert Counter(pattern.rank for pattern in patterns).most_common(1)[0][1] == 1


def test_saving_a_pattern_from_the_form_unchanged_changes_nothing():
    for pattern in shipped_patterns():
        form = {k: v.replace("\n", "\r\n") for k, v in as_form(pattern.as_data()).items()}
        assert read_pattern(as_definition(form, pattern.as_data())) == pattern


def test_they_are_right_about_real_failures_that_they_were_not_written_from():
    library = Library(shipped_patterns())
    lines = (ROOT / "benchmarks" / "failures" / "novel.jsonl").read_bytes().splitlines()
    labelled = [json.loads(line) for line in lines]
    found = [(classify(library, one), one) for one in labelled]
    assert mean((verdict.action == "retry") == one["retry_helps"] for verdict, one in found) >= 0.96
    assert mean(verdict.cause == one["cause"] for verdict, one in found) >= 0.93
