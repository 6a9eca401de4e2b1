"""An MCP server for the tests: `mcp_server.py [--legacy] [PORT]`, over stdio without a port."""

import base64
import os
import sys
from contextlib import suppress

import anyio
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

DOT = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


async def refuse_discovery(context, call_next):
    """Makes clients fall back to the handshake and the sessions of the older protocol."""
    if context.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(context)


legacy = "--legacy" in sys.argv
server = MCPServer("test", log_level="ERROR", middleware=[refuse_discovery] if legacy else [])


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
async def wait(seconds: float) -> str:
    await anyio.sleep(seconds)
    return "done"


@server.tool(name="env.get")
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "unset")


@server.tool()
def pid() -> str:
    return str(os.getpid())


@server.tool(structured_output=False)
def picture():
    return ["A dot.", Image(data=DOT, format="gif")]


@server.tool()
def fail(reason: str) -> str:
    raise ToolError(reason)


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", name="extra")
    with suppress(ToolError):
        server.remove_tool("fail")
    await (context.session.send_tool_list_changed() if legacy else context.notify_tools_changed())
    return "grown"


if sys.argv[-1].isdigit():
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[-1]))
else:
    server.run()
