import asyncio
import json
import threading
from dataclasses import dataclass

import pytest

from resilience import (
    OutcomeUnknown,
    StepFailed,
    TaskHeld,
    UsageError,
    agent,
    llm,
    saga,
    tool,
    workflow,
)
from resilience.db.models import Checkpoint, Effect
from resilience.testing.models import calls
from resilience.worker import catalog
from tests.support import Local, step_paths, stopped, task_of

pytestmark = pytest.mark.only_on("sqlite")

SECRET = "hunter2-of-this-translator"
runs = []


@pytest.fixture(autouse=True)
def _forget_runs():
    runs.clear()


class Translator:
    def __init__(self, language):
        self.language = language
        self.password = SECRET
        self.lock = threading.Lock()
        self._calls = 0

    @agent
    def translate(self, text: str) -> str:
        self._calls += 1
        runs.append(self.language)
        return f"{self.language}:{text}"

    @translate.ensures
    def is_in_language(self, output: str) -> bool:
        return self.language in output

    @agent
    async def shout(self, text: str) -> str:
        return (await self.translate.aio(text)).upper()

    @agent(attempts=1)
    def broken(self, text: str) -> str:
        raise ConnectionError

    @broken.fallback("path")
    def instead(self, text: str) -> str:
        return f"{self.language} without {text}"

    @agent
    @classmethod
    def kind(cls, text: str) -> str:
        return cls.__name__ + text

    @classmethod
    @agent
    def kind_too(cls, text: str) -> str:
        return cls.__name__ + text

    @agent
    @staticmethod
    def doubled(text: str) -> str:
        return text * 2

    @staticmethod
    @agent
    def doubled_too(text: str) -> str:
        return text * 2


class Polite(Translator):
    @agent
    def translate(self, text: str) -> str:
        return super().translate(text) + ", please"


def every_kind_of_call() -> list:
    french, polite = Translator("fr"), Polite("de")
    return [
        french.translate("a"),
        french.translate.options(key="k")(text="b"),
        french.translate.map(["c", "d"]),
        Translator.translate(french, "e"),
        Translator.translate.map([french, polite], text="f"),
        french.shout("g"),
        polite.shout("h"),
        [Polite.kind("!"), french.kind("!"), Polite.kind_too("?"), french.kind_too("?")],
        [Polite.doubled("i"), french.doubled("j"), french.doubled_too("k")],
    ]


def test_methods_give_in_a_task_what_they_give_outside():
    expected = ["fr:a", "fr:b", ["fr:c", "fr:d"], "fr:e", ["fr:f", "de:f"], "FR:G", "DE:H, PLEASE"]
    expected += [["Polite!", "Translator!", "Polite?", "Translator?"], ["ii", "jj", "kk"]]
    task = task_of(every_kind_of_call)
    assert task.run() == every_kind_of_call() == expected
    assert "Translator.shout#2/Polite.translate/Translator.translate" in step_paths(task)
    assert SECRET not in str(list(Checkpoint.objects.values()))


def test_a_methods_fallback_gets_the_instance():
    assert task_of(lambda: Translator("fr").broken("you")).run() == "fr without you"


def test_a_replay_reuses_a_result_only_for_an_instance_with_the_same_state():
    languages, ready = ["fr", "de"], []

    def flow() -> list[str]:
        translator = Translator(languages[0])
        first = [translator.translate("a"), translator.translate("b")]
        translator.language = languages[1]
        last = translator.translate("c")
        assert ready
        return [*first, last]

    task = task_of(flow)
    stopped(task)
    languages[1] = "it"
    ready.append(True)
    assert task.resume() == ["fr:a", "fr:b", "it:c"]
    assert runs == ["fr", "fr", "de", "it"]


def test_a_setter_of_a_private_attribute_changes_the_input():
    class Greeter:
        _word = "hello"

        @agent
        def greet(self) -> str:
            runs.append(self._word)
            self._last = self._word
            return self._word

    words = ["salut"]

    def flow() -> list[str]:
        greeter = Greeter()
        said = [greeter.greet(), greeter.greet()]
        greeter._word = words[0]
        said.append(greeter.greet())
        assert words == ["ciao"]
        return said

    task = task_of(flow)
    stopped(task)
    words[0] = "ciao"
    assert task.resume() == ["hello", "hello", "ciao"]
    assert runs == ["hello", "hello", "salut", "ciao"]


def test_instances_that_look_alike_each_run_their_own_call():
    class Reader:
        def __init__(self, items):
            self.items = iter(items)

        @agent
        async def read(self) -> int:
            await asyncio.sleep(0.01)
            return next(self.items)

    @agent
    async def both() -> list[int]:
        return await asyncio.gather(Reader([1]).read.aio(), Reader([2]).read.aio())

    assert task_of(lambda: both()).run() == [1, 2]


def test_a_step_that_changes_what_a_replay_would_need_is_refused():
    class Chat:
        def __init__(self):
            self.history = []

        @agent
        def say(self, text: str) -> int:
            self.history.append(text)
            return len(self.history)

    assert "`Chat.say` changed `self.history`" in stopped(task_of(lambda: Chat().say("hello")))


@dataclass
class Bank:
    region: str
    loses_answers: bool = False
    charges: int = 0

    @tool(key=lambda self, order: f"{self.region} {order}")
    def charge(self, order: str) -> str:
        self.charges += 1
        runs.append(("charge", self.region))
        if self.loses_answers:
            raise OutcomeUnknown("The line went dead.")
        return f"receipt {self.region}"

    @charge.guard
    def is_open(self) -> bool:
        return self.region != "closed"

    @charge.lookup
    def find(self, order: str) -> str | None:
        return f"found {order} in {self.region}"

    @charge.undo
    def refund(self, receipt: str, order: str) -> None:
        runs.append(("refund", self.region, receipt, order))

    @tool(key=lambda anything: anything)
    def note(self, text: str) -> None:
        runs.append(("note", self.region))

    @tool(read_only=True)
    def balance(self, account: str) -> str:
        """Reads a balance."""
        return f"{account} in {self.region}"

    @workflow
    def settle(self, order: str) -> str:
        return self.charge(order)

    @workflow
    async def compare(self, account: str) -> list[str]:
        others = [Bank(region).balance.aio(account) for region in ("fr", "it")]
        return await asyncio.gather(self.balance.aio(account), *others)


EU, CLOSED = Bank("eu"), Bank("closed")
BANKS = {"us": Bank("us"), "flaky": Bank("flaky", loses_answers=True)}
SPARE, BY_SECRET = [Bank("uk")], {SECRET: Bank("ch")}


def test_an_undo_in_a_later_pass_has_the_instance_that_acted():
    def flow() -> None:
        for bank in (EU, BANKS["us"], SPARE[0], BY_SECRET[SECRET]):
            bank.charge("o1")
        raise ValueError("no stock")

    assert "Effects undone: 4" in stopped(task_of(flow, saga=True))
    assert runs[4:] == [("refund", one, f"receipt {one}", "o1") for one in ("ch", "uk", "us", "eu")]
    stored = {json.loads(one.arguments)["self"] for one in Effect.objects.filter(kind="tool")}
    assert {f"{__name__}.EU", f"{__name__}.BANKS['us']"} < stored
    assert SECRET not in str(list(Effect.objects.values()))


def test_a_guard_and_a_lookup_have_the_instance():
    def flow() -> str:
        with pytest.raises(StepFailed, match="guard refused"):
            CLOSED.charge("o2")
        return BANKS["flaky"].charge("o2")

    assert task_of(flow).run() == "found o2 in flaky"
    assert runs == [("charge", "flaky")]


def test_a_tool_whose_undo_could_not_find_its_instance_is_refused_before_it_acts():
    def flow() -> None:
        with saga():
            Bank("made here").charge("o3")

    assert "`Bank.charge` has an undo" in stopped(task_of(flow))
    assert runs == []


def test_an_instance_never_takes_over_the_effect_of_another():
    region = ["eu"]

    def flow() -> None:
        Bank(region[0]).note("hello")
        assert region == ["us"]

    task = task_of(flow)
    stopped(task)
    region[0] = "us"
    with pytest.raises(TaskHeld):
        task.resume()
    assert runs == [("note", "eu")]


def test_an_instance_key_stands_for_the_instance_whatever_its_state():
    class Tenant(Translator):
        instance_key = "acme"

    languages = ["fr"]

    def flow() -> str:
        said = Tenant(languages[0]).translate("a")
        assert languages == ["de"]
        return said

    task = task_of(flow)
    stopped(task)
    languages[0] = "de"
    assert task.resume() == "fr:a"


def test_a_workflow_is_a_method_of_an_instance_that_workers_have():
    assert Local(BANKS["us"].settle, "o4").run() == "receipt us"
    assert task_of(lambda: EU.settle("o4")).run() == "receipt eu"
    assert EU.compare.run("a") == ["a in eu", "a in fr", "a in it"]
    with pytest.raises(UsageError, match=r"`Bank\.settle` is a workflow.*top level of a module"):
        Bank("made here").settle.start("o4")
    assert "self" in json.loads(catalog.describe(Bank.settle).input_schema)["properties"]


def test_a_model_calls_a_method_and_is_not_asked_for_its_instance(model):
    model.script(calls("Bank_balance", account="a1"), "done")
    assert task_of(lambda: llm.ask("How much?", tools=[Bank("eu").balance])).run() == "done"
    offered = model.requests[0].body["tools"][0]["function"]["parameters"]["properties"]
    assert list(offered) == ["account"]
    assert model.requests[1].body["messages"][-1]["content"] == "a1 in eu"
