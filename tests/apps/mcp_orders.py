"""An MCP server, on standard input or at a port."""

import os
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from starlette.responses import PlainTextResponse

server, diary = MCPServer("orders"), Path(sys.argv[1])


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find(order: str) -> dict[str, int]:
    """Find an order."""
    return {"cents": 500, "pid": os.getpid()}


@server.tool()
def refund(order: str, ctx: Context) -> str:
    with diary.open("a") as file:
        file.write(f"{order} {ctx.request_context.meta['idempotency-key']}\n")
    if order == "dies":
        os._exit(1)
    if order == "raises":
        raise RuntimeError("The bank hung up.")
    if order in ("-32602", "-32601"):
        raise MCPError(int(order), "Invalid tools/call result")
    return "refunded"


def guarded(app):
    async def guard(scope, receive, send):
        headers, busy = dict(scope.get("headers", ())), diary.with_name("busy")
        answer = app
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer right-key":
            answer = PlainTextResponse("Who are you?", 401)
        elif headers.get(b"mcp-method") == b"tools/call" and busy.exists():
            busy.unlink()
            answer = PlainTextResponse("Slow down.", 429, {"Retry-After": "0"})
        await answer(scope, receive, send)

    return guard


if sys.argv[2:]:
    uvicorn.run(guarded(server.streamable_http_app()), port=int(sys.argv[2]))
else:
    server.run()
