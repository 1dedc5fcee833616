"""What the manual's apps start."""

from resilience import agent, emit, tool, workflow


@agent
def inspect_parcel(order: str) -> str:
    for word in ("opened", "checked"):
        emit({"parcel": word})
    assert order != "broken"
    return "whole"


@tool(approval=lambda order: order == "costly")
def pay_back(order: str) -> int:
    return 500


@workflow(queue="returns")
def take_back(order: str) -> int:
    emit("begun")
    inspect_parcel(order)
    return pay_back(order)


@workflow
def elsewhere() -> None:
    pass
