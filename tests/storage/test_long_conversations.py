"""A growing history is stored once, and every reader still gets the whole of it."""

import copy
import json
import random
from collections import Counter
from typing import Annotated, Any

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel, create_model, field_validator
from pydantic_core import to_jsonable_python

from resilience import Sensitive, agent, ask, llm, tool, workflow
from resilience.archive.checkpoint_search import list_checkpoints
from resilience.archive.erasure import requests
from resilience.archive.export_format import check_export
from resilience.archive.task_export import export_task
from resilience.archive.verification import verify_checkpoints
from resilience.db.keyring import keyring
from resilience.db.models import Checkpoint, Effect, Task
from resilience.integrations.langgraph import as_workflow
from resilience.monitoring.task_detail import show_step
from resilience.repair.editing import edit_checkpoint
from resilience.repair.fork import fork_task
from resilience.repair.rewind import rewind_task
from tests.conversations import ALIKE, Message, State, change, message, words
from tests.engine.deploying import Deployed
from tests.storage.lending import archive, is_archived
from tests.support import ADMIN, OPERATOR, VIEWER, Local, answer, publish, shown


def stored_characters(task_id):
    rows = Checkpoint.objects.filter(task_id=task_id).values_list("input", "output")
    sent = Effect.objects.filter(task_id=task_id).values_list("arguments", "output")
    return sum(len(text) for row in (*rows, *sent) for text in row)


def latest(task_id, path, actor=OPERATOR):
    return show_step(actor, task_id, path).revisions[0]


def nth(name, number):
    return f"{name}#{number + 1}" if number else name


def finished(task):
    while task.status == "waiting":
        answer(task, "answer", True)
        task.run()
    assert task.status == "succeeded", shown(task).reason
    return task


def plain(value):
    """Return JSON text, in which 1, 1.0 and true differ."""
    return json.dumps(to_jsonable_python(value))


@pytest.mark.parametrize(("seed", "kind"), [(1, dict), (2, Message)])
def test_random_changes_and_replays_store_what_plain_json_of_each_whole_value_says(seed, kind):
    ran, given, returned = [], {}, {}

    def advance(state: dict[str, Any]) -> dict[str, Any]:
        ran.append(plain(state))
        state["messages"].append(message(random.Random(state["turn"]), kind))
        return state

    def send(messages: list[kind]) -> int:
        ran.append(plain(messages))
        return len(messages)

    def run(advance, send, wait):
        chance, items = random.Random(seed), []
        items += [message(chance, kind) for _ in range(15)]
        for turn in range(30):
            change(chance, items, kind, alike=ALIKE[:3])
            given[turn] = plain(state := {"turn": turn, "messages": items})
            returned[turn] = plain(state := advance(state))
            # The step changed only its own copy.
            assert len(state["messages"]) == len(items) + 1
            items = state["messages"] if chance.random() < 0.7 else items
            send(items)
            if chance.random() < 0.1:
                wait()
        return plain(items)

    def on_copy(function):
        return lambda value: function(copy.deepcopy(value))

    wanted = run(on_copy(advance), on_copy(send), lambda: None), ran.copy()
    ran.clear()
    steps = agent(name="advance")(advance), tool(name="send")(send)
    task = Deployed(lambda: run(*steps, lambda: ask("Go on?")))
    assert task.status == "waiting"
    assert (shown(finished(task)).output, ran) == wanted
    for turn in range(30):
        step = latest(task.id, nth("advance", turn))
        assert (plain(step.input["state"]), plain(step.output)) == (given[turn], returned[turn])
    assert [plain(one.arguments["messages"]) for one in shown(task).effects] == ran[1::2]
    assert verify_checkpoints(OPERATOR, task.id).faults == []
    assert stored_characters(task.id) < sum(map(len, ran)) / 8


class Chat:
    """A task whose step takes and returns the whole state, and which waits before it ends."""

    def __init__(self, turns=12):
        self.ran, self.sent = [], []

        @agent(name="advance")
        def advance(state: State) -> State:
            self.ran.append(state.count)
            text = words(random.Random(state.count), 3_000)
            state.messages.append(Message(content=f"Said {state.count}. {text}"))
            state.count += 1
            return state

        @tool(name="send")
        def send(messages: list[Message]) -> None:
            self.sent.append(len(messages))

        def flow() -> int:
            state = State(count=0, messages=[])
            for turn in range(turns):
                state = advance(state)
                if turn < 4:
                    send(state.messages)
            ask("Done?")
            return sum(len(one.content) for one in state.messages)

        publish(advance)
        self.task = Deployed(flow)
        self.id, self.size = self.task.id, turns * 3_000


def counts_found(where):
    return [one.output["count"] for one in list_checkpoints(OPERATOR, where=where).results]


def test_search_export_verify_fork_and_the_archive_see_whole_values_and_keep_them_small():
    chat = Chat()
    finished(chat.task)
    last, key = latest(chat.id, "advance#12"), keyring().public[keyring().key_id].hex()
    assert (len(last.input["state"]["messages"]), len(last.output["messages"])) == (11, 12)
    file = export_task(OPERATOR, chat.id)
    assert (check_export(file, key).faults, len(file) < 6 * chat.size) == ([], True)
    for is_in_archive in (False, True):
        assert is_archived(chat.task) == is_in_archive
        assert counts_found('messages.1.content ~ "said 1." and count >= 10') == [12, 11, 10]
        assert counts_found('messages.1.content ~ "said 2." and count >= 10') == []
        assert verify_checkpoints(OPERATOR).faults == []
        archive()
    fork = fork_task(OPERATOR, chat.id, "advance#12", hold=True)
    assert stored_characters(fork) < 3 * chat.size
    requests.erase(ADMIN, task=chat.id)
    assert verify_checkpoints(OPERATOR).faults == []


def test_a_fork_has_its_own_whole_copy():
    chat = Chat()
    fork = fork_task(OPERATOR, chat.id, "advance#12", hold=True)
    assert latest(fork, "advance#11").input == latest(chat.id, "advance#11").input
    assert latest(fork, "advance#11").output == latest(chat.id, "advance#11").output
    assert [len(one.arguments["messages"]) for one in shown(fork).effects] == [1, 2, 3, 4]


def test_an_edit_and_a_rewind_run_only_what_follows_and_leave_older_revisions_whole():
    chat = Chat()
    before = latest(chat.id, "advance#12").output
    edit_checkpoint(OPERATOR, chat.id, "advance#10", {"messages.0.content": "Edited."}, "Why")
    chat.task.run()
    new, old = show_step(OPERATOR, chat.id, "advance#12").revisions
    assert (old.output, new.output["messages"][1:]) == (before, before["messages"][1:])
    assert new.input_changes == ["state.messages[0].content"]
    rewind_task(OPERATOR, chat.id, "advance#12")
    chat.task.run()
    finished(chat.task)
    assert (chat.ran, chat.sent) == ([*range(12), 10, 11, 11], [1, 2, 3, 4])
    assert verify_checkpoints(OPERATOR, chat.id).faults == []


def test_a_deploy_that_adds_a_field_reads_the_deltas_and_runs_nothing_again():
    def release(kind):
        reply, send = (make(name=make.__name__)(echo_for(kind)) for make in (agent, tool))

        def flow() -> None:
            chance, items = random.Random(0), []
            for _ in range(6):
                items.append(kind(content=words(chance, 3_000)))
                reply(items), send(items)
            ask("Done?")

        return flow

    def echo_for(kind):
        def echo(items: list[kind]) -> int:
            ran.append(len(items))
            return len(items)

        return echo

    ran = []
    task = Deployed(release(create_model("Item", content=(str, ...))))
    task.deploy(release(create_model("Item", content=(str, ...), name=(str, ""))))
    assert task.findings() == []
    finished(task)
    assert len(ran) == 12


def test_a_change_to_an_old_item_in_the_database_is_found_in_every_output_that_has_it():
    chat = Chat(turns=6)
    holder = Checkpoint.objects.filter(task_id=chat.id, output__contains="Said 3.").get()
    Checkpoint.objects.filter(id=holder.id).update(output=holder.output.replace("Said", "Paid"))
    faults = verify_checkpoints(OPERATOR, chat.id).faults
    assert [one.path for one in faults] == ["advance#4", "advance#5", "advance#6"]
    finished(chat.task)
    assert chat.ran == [*range(6), 3, 4, 5]
    assert latest(chat.id, "advance#6").output["messages"][3]["content"].startswith("Said 3.")


def test_the_last_step_of_a_long_task_takes_no_more_queries_than_an_early_one():
    chat, counts = Chat(turns=40), []
    for path in ("advance#8", "advance#40"):
        with CaptureQueriesContext(connection) as queries:
            latest(chat.id, path)
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert stored_characters(chat.id) < 1.5 * chat.size


def test_each_item_is_validated_a_fixed_number_of_times_on_the_first_pass_and_on_a_replay():
    checked = Counter()

    class Item(BaseModel):
        number: int
        text: str

        @field_validator("number")
        @classmethod
        def _count(cls, number):
            checked[number] += 1
            return number

    @agent(name="grow")
    def grow(items: list[Item]) -> list[Item]:
        return [*items, Item(number=len(items), text=words(random.Random(len(items)), 2_000))]

    def flow() -> None:
        items = []
        for _ in range(30):
            items = grow(items)
        ask("Done?")

    task = Deployed(flow)
    first_pass = checked.copy()
    checked.clear()
    assert task.findings() == []
    for counts in (first_pass, checked):
        assert 0 < counts[10] == counts[25] <= 5


class Customer(BaseModel):
    card: Annotated[str, Sensitive] = ""
    notes: str


def test_a_sensitive_value_in_an_old_item_stays_masked_and_a_subject_in_one_is_reported():
    @agent(name="review")
    def review(customers: list[Customer]) -> list[Customer]:
        return customers

    @tool(name="mail")
    def mail(customers: list[Customer]) -> None:
        pass

    def flow() -> None:
        chance, customers = random.Random(0), []
        for number in range(6):
            notes = f"{words(chance, 3_000)} Ann Lee" + " and Anna Bell" * (number == 4)
            customers.append(Customer(card=f"card-{number}-secret", notes=notes))
            mail(review(customers))

    publish(review), publish(mail)
    task = Deployed(flow)
    for path in ("review#6", "mail#6"):
        assert "card-3-secret" in repr(show_step(OPERATOR, task.id, path))
        assert "-secret" not in repr(show_step(VIEWER, task.id, path))
    assert requests.erase(ADMIN, subject="Anna Bell").kept_others == [f"task {task.id}"]


def test_erasing_a_child_leaves_the_rest_of_its_parents_history_whole():
    @workflow(name=f"child-{random.random()}")
    def child(items: list[str]) -> int:
        return len(items)

    @agent(name="keep")
    def keep(items: list[str]) -> list[str]:
        return items

    def flow() -> None:
        chance, items = random.Random(0), []
        for turn in range(6):
            items = keep([*items, words(chance, 3_000)])
            if turn == 3:
                child.start([*items, "more"])

    task = Deployed(flow)
    requests.erase(ADMIN, task=str(Task.objects.get(parent_id=task.id).id))
    assert len(latest(task.id, "keep#6").output) == 6


@pytest.mark.only_on("sqlite")
def test_a_history_that_is_passed_to_a_model_or_kept_in_a_graph_is_stored_once(model):
    model.when(".", "Go on.")
    chance = random.Random(0)
    texts = [words(chance, 2_000) for _ in range(20)]

    def talk() -> None:
        history = []
        for text in texts:
            history.append({"role": "user", "content": text})
            history.append({"role": "assistant", "content": llm.ask(history)})

    def speak(state):
        return {"messages": [AIMessage(texts[len(state["messages"]) - 1])]}

    def route(state):
        return "speak" if len(state["messages"]) <= 20 else END

    builder = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    graph = as_workflow(builder.add_conditional_edges("speak", route).compile(name="chat"))
    task, in_graph = Deployed(talk), Local(graph, {"messages": [("user", "Hello")]})
    assert [one.content for one in in_graph.run()["messages"][1:]] == texts
    assert [one["content"] for one in latest(task.id, "llm#20").input["messages"][::2]] == texts
    assert len(latest(in_graph.id, "chat.speak#20").input["state"]["messages"]) == 20
    assert max(stored_characters(task.id), stored_characters(in_graph.id)) < 2 * 20 * 2_000
