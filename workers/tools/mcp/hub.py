"""A worker's MCP servers, as plain tools that any thread can call."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.errors import InvalidRequest, WarmfrontError, did_you_mean
from warmfront.shared.user_code.event_loops import EventLoop
from warmfront.workers.tools.mcp.convert import Output, output_of, tools_from

if TYPE_CHECKING:
    from mcp import types

    from warmfront.workers.tools.mcp.link import Link

CLOSE_SECONDS = 15
T = TypeVar("T")


class McpError(WarmfrontError):
    """An MCP server is unknown, down or slow."""


class McpToolError(McpError):
    """The server answered a call with an error."""


class McpHub:
    """Holds the connections, on one event loop that starts when a server is first needed."""

    def __init__(self, servers: Sequence[McpServer]) -> None:
        for name, count in Counter(server.name for server in servers).items():
            if count > 1:
                raise InvalidRequest(f"{count} MCP servers are named {name!r}.")
        self._servers = {server.name: server for server in servers}
        self.names = frozenset(self._servers)
        self._tools: dict[str, list[Tool]] = {}
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()
        self._closed = False
        self._loop: EventLoop | None = None

    def tools(self, server_name: str) -> list[Tool]:
        """The server's tools by name. It is the same list object until they change."""
        if server_name not in self._servers:
            hint = did_you_mean(server_name, self._servers)
            raise McpError(f"This worker declares no MCP server named {server_name!r}.{hint}")
        self._run(self._servers[server_name], None, lambda link: link.refresh())
        return self._tools[server_name]

    def close(self) -> None:
        """Close every connection, and stop the processes that the hub started."""
        with self._lock:
            loop, self._loop, self._closed = self._loop, None, True
        if loop:
            wait([loop.start(self._close_links()).ended], CLOSE_SECONDS)
            loop.stop()
            loop.thread.join(CLOSE_SECONDS)

    async def _close_links(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links.values()))

    def _run(
        self, server: McpServer, tool: str | None, request: Callable[[Link], Awaitable[T]]
    ) -> T:
        # The SDK takes most of a second to import, and most workers never need it.
        from warmfront.workers.tools.mcp.link import Link

        async def run() -> T:
            return await request(self._links[server.name])

        with self._lock:
            if self._closed:
                raise McpError(f"MCP server {server.name!r} is closed.")
            if server.name not in self._links:
                self._links[server.name] = Link(server, partial(self._listed, server))
            self._loop = self._loop or EventLoop()
            call = self._loop.start(run())
        try:
            return cast(T, call.result())
        except (Exception, asyncio.CancelledError) as error:
            # The original may hold a secret.
            raise _explained(server, tool, error) from None

    def _function(self, server: McpServer, name: str) -> Callable[..., Output]:
        def function(**arguments: Any) -> Output:
            result = self._run(server, name, lambda link: link.call(name, arguments))
            output = output_of(result)
            if result.is_error:
                parts = [output] if isinstance(output, str) else output
                said = server.redact("\n".join(part for part in parts if isinstance(part, str)))
                raise McpToolError(f"{name} on MCP server {server.name!r} failed: {said}")
            return output

        return function

    def _listed(self, server: McpServer, listed: list[types.Tool]) -> None:
        new = tools_from(server, listed, partial(self._function, server))
        old = self._tools.setdefault(server.name, new)
        if [tool.model_dump() for tool in old] != [tool.model_dump() for tool in new]:
            self._tools[server.name] = new


def _explained(server: McpServer, tool: str | None, error: BaseException) -> McpError:
    from mcp import ConnectionClosedError, MCPError

    from warmfront.workers.tools.mcp.link import NotConnected, cause_of

    who, cause = f"MCP server {server.name!r}", server.redact(cause_of(error))
    if isinstance(error, asyncio.CancelledError):
        return McpError(f"{who} was closed before it answered.")
    if tool is None and isinstance(error, TimeoutError):
        return McpError(f"{who} is unavailable: no answer within {server.connect_seconds:g} s")
    if tool is None or isinstance(error, NotConnected):
        return McpError(f"{who} is unavailable: {cause}")
    if isinstance(error, TimeoutError):
        seconds = server.timeout_seconds
        return McpError(f"{who} did not answer {tool} within {seconds:g} s. It may still have run.")
    if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
        return McpToolError(f"{tool} on {who} failed: {cause}")
    return McpError(f"{who} did not answer {tool}: {cause}. It may still have run.")
