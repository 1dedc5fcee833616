"""The workflow of the kill test. It sends one side effect, through one of three kinds of tool."""

import os

from resilience import agent, current, tool, workflow
from resilience.integrations.http import Http

PATHS = {"idempotent": "/refunds", "lookup": "/labels", "plain": "/messages"}

shop = Http(os.environ.get("SHOP_URL", ""))


def post(kind: str, order: str) -> str:
    body = {"order": order, "cents": 100, "reference": current().idempotency_key}
    return str(shop.post(PATHS[kind], json=body).json()["id"])


@tool(idempotent=True, timeout=5, attempts=5)
def idempotent(order: str) -> str:
    return post("idempotent", order)


@tool(timeout=5, lands_within=6)
def lookup(order: str) -> str:
    return post("lookup", order)


@lookup.lookup
def find() -> str | None:
    label = shop.get(f"/labels/{current().idempotency_key}").json()["label"]
    return str(label["id"]) if label else None


@tool(timeout=5)
def plain(order: str) -> str:
    return post("plain", order)


@agent
def serve(kind: str, order: str) -> str:
    return {"idempotent": idempotent, "lookup": lookup, "plain": plain}[kind](order)


@agent
def file_away(receipt: str) -> str:
    return receipt


@workflow
def drilled(kind: str, order: str) -> str:
    return file_away(serve(kind, file_away(order)))
