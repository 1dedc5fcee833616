import itertools
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from resilience import UsageError, tool
from resilience.integrations.langgraph import as_workflow
from resilience.monitoring.task_events import list_events
from resilience.repair.editing import edit_checkpoint
from tests.support import (
    AT_ONCE,
    OPERATOR,
    Local,
    Refusal,
    actions,
    answer,
    fell_back,
    reaches,
    step_paths,
    stopped,
)


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


class Order(BaseModel):
    cents: int = 0
    label: str = ""


@dataclass
class Shop:
    currency: str


def chain(*nodes, state=Notes, context=None, **options):
    builder = StateGraph(state, context_schema=context).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(name="graph", **options)


def noting(name):
    return name, lambda _: {"notes": [name]}


def test_a_failed_node_is_diagnosed_and_an_edit_runs_only_what_follows():
    ran, errors = [], [Refusal(503)]

    def price(order: Order):
        ran.append("price")
        if errors:
            raise errors.pop()
        return {"cents": 0}

    async def label(order: Order, runtime: Runtime[Shop]):
        ran.append("label")
        return {"label": f"{100 // order.cents} for one {runtime.context.currency}"}

    flow = as_workflow(
        chain(price, label, state=Order, context=Shop),
        nodes={"price": {"attempts": 2, "backoff": AT_ONCE}},
    )
    task = Local(flow, Order(), Shop("euro"))
    assert "ZeroDivisionError" in stopped(task)
    assert actions(task) == [("graph.price", "retry"), ("graph.label", "fail")]
    edit_checkpoint(OPERATOR, task.id, "graph.price", {"cents": 25}, "It was free.")
    assert task.run() == {"cents": 25, "label": "4 for one euro"}
    assert ran == ["price", "price", "label", "label"]


def test_an_interrupt_waits_in_the_inbox_and_repeats_no_effect():
    sent = []

    @tool
    def reserve() -> None:
        sent.append(1)

    def review(state):
        reserve()
        get_stream_writer()("reserved")
        first = interrupt({"question": "Which colour?", "options": ["red"]})
        return {"notes": [first, interrupt("How much?", response_schema=Order).cents]}

    flow = as_workflow(chain(noting("a"), review, checkpointer=InMemorySaver()))
    task = Local(flow, {"notes": []}).run_in_background()
    item = answer(task, "answer", "red")
    assert (item.prompt, item.facts["options"]) == ("Which colour?", ["red"])
    assert "cents" in answer(task, "answer", {"cents": 5}).value_schema["properties"]
    assert (task.run(), sent) == ({"notes": ["a", "red", 5]}, [1])
    assert [one.data for one in list_events(OPERATOR, task.id).results] == ["reserved"]


def test_static_interrupts_ask_too():
    graph = chain(noting("a"), noting("b"), interrupt_after=["a"], interrupt_before=["b"])
    task = Local(as_workflow(graph), {"notes": []}).run_in_background()
    assert answer(task, "approve").kind == "review"
    assert answer(task, "answer", True).prompt == "Run `graph.b`?"
    assert task.run() == {"notes": ["a", "b"]}


def test_fanned_out_nodes_with_one_input_keep_their_own_outputs():
    rolls, seen = itertools.count(), []

    def total(state):
        seen.append(state["notes"])
        interrupt("Go on?")

    builder = StateGraph(Notes).add_node("roll", lambda _: {"notes": [next(rolls)]}).add_node(total)
    builder.add_conditional_edges(START, lambda _: [Send("roll", {})] * 12).add_edge(
        "roll", "total"
    )
    task = Local(as_workflow(builder.compile(), name="dice"), {"notes": []}).run_in_background()
    answer(task, "answer", True)
    assert task.run()["notes"] == seen[0] == seen[1]
    assert sorted(seen[0]) == list(range(12))


def test_a_tool_loop_with_messages_is_replayed_without_its_model():
    asked, sent = [], []

    @tool(approval=True)
    def refund(order: str) -> str:
        """Refund an order."""
        sent.append(order)
        return "refunded"

    def model(state):
        asked.append(state["messages"][-1].content)
        call = {"name": "refund", "args": {"order": "A1"}, "id": "1"}
        return {
            "messages": AIMessage("", tool_calls=[call]) if len(asked) == 1 else ("ai", "Done.")
        }

    builder = StateGraph(MessagesState).add_node(model).add_node(ToolNode([refund]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    flow = as_workflow(
        builder.add_conditional_edges("model", tools_condition).compile(), name="loop"
    )
    task = Local(flow, {"messages": [{"role": "user", "content": "Refund A1"}]}).run_in_background()
    reaches(task, "waiting")
    answer(task, "approve")
    messages = task.run()["messages"]
    assert [one.content for one in messages] == ["Refund A1", "", "refunded", "Done."]
    assert (asked, sent) == (["Refund A1", "refunded"], ["A1"])
    again = flow.run({"messages": [*messages, ("user", "Refund A1")]})["messages"]
    assert len({one.id for one in again}) == 6


def test_a_subgraphs_nodes_are_steps_and_may_steer_their_parent():
    leave = Command(graph=Command.PARENT, goto="last", update={"notes": ["left"]})
    builder = StateGraph(Notes).add_node("inner", chain(noting("a"), ("b", lambda _: leave)))
    builder.add_node(*noting("last")).add_edge(START, "inner").add_edge("last", END)
    graph = builder.compile()
    task = Local(as_workflow(graph, name="outer"), {"notes": []})
    assert task.run() == graph.invoke({"notes": []})
    assert "outer.inner/outer.inner.b" in step_paths(task)


def test_a_node_has_fallbacks():
    def fetch(state):
        raise Refusal(503)

    flow = as_workflow(chain(fetch))

    @flow.nodes["fetch"].fallback("path")
    def from_cache(state: dict) -> dict:
        return {"notes": ["cached"]}

    task = Local(flow, {"notes": []})
    assert (task.run(), fell_back(task)[0][1]) == ({"notes": ["cached"]}, "from_cache")


def test_what_cannot_work_is_refused_by_name():
    thread = {"configurable": {"thread_id": "1"}}
    with pytest.raises(UsageError, match="would not remember that thread"):
        as_workflow(chain(noting("a"), checkpointer=InMemorySaver()), config=thread)
    with pytest.raises(UsageError, match="There is no node `b`"):
        as_workflow(chain(noting("a")), nodes={"b": {}})
    task = Local(as_workflow(chain(("a", lambda _: {"notes": [object()]}))), {"notes": []})
    assert "cannot be stored" in stopped(task)


@pytest.mark.parametrize(("policy", "runs"), [(None, 1), (RetryPolicy(max_attempts=2), 2)])
def test_a_node_is_tried_again_only_if_its_graph_says_so(policy, runs):
    ran = []

    def pay(state):
        ran.append(1)
        raise TimeoutError

    graph = StateGraph(Notes).add_node(pay, retry_policy=policy).add_edge(START, "pay").compile()
    stopped(Local(as_workflow(graph, name="graph"), {"notes": []}))
    assert len(ran) == runs
