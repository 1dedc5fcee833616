"""A value that is stored as a delta reads back as the same text, and takes only what is new."""

import json
import random

import pytest

from resilience.db.records.delta_writer import SHORTEST_INPUT, DeltaWriter, Draft
from resilience.db.records.deltas import Expander, is_delta
from resilience.hashing import FILE_PREFIX, files_in
from tests.conversations import ALIKE, change, message, words


class Rows:
    def __init__(self):
        self.writer, self.stored, self.whole, self.loads = DeltaWriter(), {}, {}, 0

    def add(self, value):
        draft, source = Draft(self.writer), ("input", f"step#{len(self.stored)}", 1)
        self.whole[source] = text = json.dumps(value, ensure_ascii=False)
        self.stored[source] = draft.value([text], source, SHORTEST_INPUT)
        draft.committed()
        return source

    def load(self, wanted, with_deltas):
        self.loads += 1
        chosen = (s for s, text in self.stored.items() if with_deltas and is_delta(text))
        return {
            source: self.stored[source] for source in (*wanted, *chosen) if source in self.stored
        }

    def read(self, source, expander=None):
        return (expander or Expander(self.load)).expand(self.stored[source], source)

    def size(self):
        shared = Expander(self.load)
        assert all(self.read(source, shared) == text for source, text in self.whole.items())
        return sum(map(len, self.stored.values()))


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_read_back_exactly_in_any_order(seed):
    chance, rows, items = random.Random(seed), Rows(), []
    for turn in range(80):
        change(chance, items, dict, alike=ALIKE[:3])
        rows.add({"turn": turn, "messages": items, "last": items[-1:]})
    assert all(rows.read(source) == text for source, text in reversed(rows.whole.items()))
    assert rows.size() < sum(map(len, rows.whole.values())) / 5


SHAPES = {
    "list": lambda texts, image: [{"content": one} for one in texts],
    "two lists": lambda texts, image: {"n": len(texts), "a": texts[::2], "b": texts[1::2]},
    "text in a template": lambda texts, image: [{"content": f"Go on: {''.join(texts)} Be brief."}],
    "window": lambda texts, image: texts[-20:],
    "window on a text": lambda texts, image: "".join(texts)[-20_000:],
    "window with an image": lambda texts, image: [{"image": image}, *texts[-20:]],
    "image that moves": lambda texts, image: [*texts[:5], image, *texts[5:]][len(texts) // 40 :],
    "alike items": lambda texts, image: [f"{n} {'x' * 1_000}" for n in range(len(texts))][-20:],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_item_is_stored_about_once(shape):
    chance, rows, texts = random.Random(0), Rows(), []
    image = chance.randbytes(30_000).hex()
    for _ in range(100):
        texts.append(chance.randbytes(500).hex())
        rows.add(SHAPES[shape](texts, image))
    assert rows.size() < 1.25 * 100_000 + len(image) * ("image" in shape)


def test_many_conversations_side_by_side_each_find_their_own_last_version():
    chance, rows = random.Random(0), Rows()
    threads = [[] for _ in range(30)]
    for _ in range(20):
        for texts in threads:
            texts.append(chance.randbytes(500).hex())
            rows.add(texts)
    assert rows.size() < 1.4 * 30 * 20 * 1_000


def test_the_end_of_a_long_chain_takes_a_few_loads():
    chance, rows, texts = random.Random(0), Rows(), []
    for _ in range(300):
        texts.append(words(chance, 300))
        rows.add(texts[-1])
        last = rows.add(texts)
    assert (rows.read(last), rows.loads) == (rows.whole[last], 3)


def test_a_failure_is_stored_whole_even_if_it_repeats_its_input():
    text = json.dumps(words(random.Random(0), 5_000))
    done, failed = (
        Draft(DeltaWriter()).checkpoint("agent", state, ("step", 1), [text], text)[1]
        for state in ("done", "failed")
    )
    assert (is_delta(done), failed) == (True, text)


def test_a_new_file_is_never_cut_in_two():
    chance, rows = random.Random(0), Rows()
    around = message(chance, dict, 20_000)
    for number in range(3):
        name = f"{'0' * 30}{number}{'0' * 33}"
        source = rows.add([around, {"content": FILE_PREFIX + name}, around])
        assert files_in(rows.stored[source]) == {name}
    assert is_delta(rows.stored[source])
    assert rows.read(source) == rows.whole[source]


@pytest.mark.parametrize(
    "stored",
    [
        "+",
        "+[]\n",
        "+[5]",
        '+[[0,5,"input","gone",1]]\n',
        '+[[0,5,"input","self",1]]\n',
        '+[[0,9,"input","self",1],[0,9,"input","self",1]]\n',
        '+[[0,99999999999,"input","plain",1]]\n',
        '+[[0,5,["input"]]]\n',
        '+[["a","b","input","plain",1]]\n',
        "+{",
    ],
)
def test_a_damaged_delta_is_returned_as_it_is(stored):
    own = ("input", "self", 1)
    assert (
        Expander.over({own: stored, ("input", "plain", 1): "[1,2]"}).expand(stored, own) == stored
    )
