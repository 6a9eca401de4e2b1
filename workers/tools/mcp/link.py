"""The connection to one MCP server. All of it runs on the hub's event loop."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from warmfront.shared import limits
from warmfront.shared.definitions.mcp import McpServer

RESUBSCRIBE_SECONDS = 5


class Link:
    """Connects when it is needed, and again after the server has gone."""

    def __init__(self, server: McpServer, on_list: Callable[[list[types.Tool]], None]) -> None:
        self._server = server
        self._on_list = on_list
        self._current: _Connection | None = None
        self._open: dict[asyncio.Task[None], _Connection] = {}
        self._listing = asyncio.Lock()
        self._fresh_until = 0.0

    async def refresh(self) -> None:
        """Report the server's tools, unless the last report still holds."""
        async with asyncio.timeout(self._server.connect_seconds):
            await self._retrying(self._list_if_stale)

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        async def send(client: Client) -> types.CallToolResult:
            async with asyncio.timeout(self._server.timeout_seconds):
                return await client.call_tool(name, arguments)

        result: types.CallToolResult = await self._retrying(send)
        return result

    async def close(self) -> None:
        for connection in self._open.values():
            connection.scope.cancel()
        await asyncio.gather(*self._open)

    async def _retrying(self, request: Callable[[Client], Any], again: bool = True) -> Any:
        connection = self._connection()
        client = await asyncio.shield(connection.ready)
        try:
            return await request(client)
        except SessionNotFoundError:
            # The server restarted and refused the request, so to repeat it is safe. Other
            # requests in flight get the same answer, and need the connection until they do.
            connection.retire(self._server.connect_seconds)
            if not again:
                raise
            return await self._retrying(request, again=False)
        except ConnectionClosedError:
            self._fresh_until = 0.0
            raise

    def _connection(self) -> _Connection:
        if self._current is None or self._current.retired:
            self._current = _Connection()
            task = asyncio.create_task(self._hold(self._current))
            self._open[task] = self._current
            task.add_done_callback(self._open.pop)
        return self._current

    async def _hold(self, connection: _Connection) -> None:
        """Owns a connection from start to end, since the SDK's scopes belong to one task."""
        changed = asyncio.Event()

        async def on_message(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._fresh_until = 0.0
                changed.set()

        seconds = self._server.connect_seconds
        # Waiters hear of a time-out at once, while a stuck process takes seconds to stop.
        late = NotConnected(f"no answer within {seconds:g} s")
        timer = asyncio.get_running_loop().call_later(seconds, connection.fail, late)
        transport = (_stdio if self._server.command else _http)(self._server, connection)
        client = Client(
            transport, message_handler=on_message, cache=None, validate_tool_results=False
        )
        try:
            with connection.scope:
                async with client, anyio.create_task_group() as group:
                    self._fresh_until = 0.0
                    await self._list_if_stale(client)
                    timer.cancel()
                    if not connection.ready.done():
                        connection.ready.set_result(client)
                    group.start_soon(self._subscribe, client, changed)
                    await self._follow(client, changed)
        except Exception as error:
            connection.fail(NotConnected(connection.http_error or cause_of(error)))
        finally:
            timer.cancel()
            connection.fail(NotConnected("the connection closed"))

    async def _subscribe(self, client: Client, changed: asyncio.Event) -> None:
        """Newer servers announce changes only to subscribers. Older ones refuse to be asked."""
        with suppress(ListenNotSupportedError, MCPError):
            while True:
                with suppress(ConnectionClosedError, SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        # Catches up on what changed while there was no subscription.
                        changed.set()
                        async for _ in changes:
                            self._fresh_until = 0.0
                            changed.set()
                self._fresh_until = 0.0
                await asyncio.sleep(RESUBSCRIBE_SECONDS)

    async def _follow(self, client: Client, changed: asyncio.Event) -> None:
        while await changed.wait():
            changed.clear()
            # After a failure the list stays stale, so the next caller tries again and hears why.
            with suppress(Exception), anyio.move_on_after(self._server.connect_seconds):
                await self._list_if_stale(client)

    async def _list_if_stale(self, client: Client) -> None:
        async with self._listing:
            if time.monotonic() < self._fresh_until:
                return
            # Set first, so that a change announced during the listing is not lost.
            self._fresh_until = time.monotonic() + self._server.refresh_seconds
            try:
                # Checking hundreds of schemas would hold up every call on the loop.
                await asyncio.to_thread(self._on_list, await _all_tools(client))
            except BaseException:
                self._fresh_until = 0.0
                raise


class NotConnected(Exception):
    """No request was sent."""


class _Connection:
    def __init__(self) -> None:
        self.ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.scope = anyio.CancelScope()
        self.retired = False
        self.http_error = ""

    def retire(self, grace_seconds: float) -> None:
        self.retired = True
        self.scope.deadline = min(self.scope.deadline, anyio.current_time() + grace_seconds)

    def fail(self, error: NotConnected) -> None:
        self.retired = True
        self.scope.cancel()
        if not self.ready.done():
            self.ready.set_exception(error)
            # Marks it as seen, since every waiter may have given up.
            self.ready.exception()


def cause_of(error: BaseException) -> str:
    while inner := error.exceptions[0] if isinstance(error, ExceptionGroup) else None:
        error = inner
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return str(error) or type(error).__name__


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        limits.require_within("tools", len(tools), limits.TOOLS)
        if not (cursor := page.next_cursor):
            break
    return tools


@asynccontextmanager
async def _stdio(server: McpServer, connection: _Connection) -> AsyncIterator[Any]:
    parameters = StdioServerParameters(
        command=server.command or "", args=list(server.args), env=server.env, cwd=server.cwd
    )
    # Celery replaces sys.stderr with an object that a child process cannot write to.
    transport = stdio_client(parameters, sys.__stderr__ or sys.stderr)
    async with transport as (output, requests), anyio.create_task_group() as group:
        relay, relayed = anyio.create_memory_object_stream[Any]()

        async def watch() -> None:
            # The SDK tells of an exit only by failing a request, which could not be repeated.
            with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in output:
                    await relay.send(message)
            connection.retire(1)

        group.start_soon(watch)
        with relayed:
            yield relayed, requests
        group.cancel_scope.cancel()


@asynccontextmanager
async def _http(server: McpServer, connection: _Connection) -> AsyncIterator[Any]:
    async def note_status(response: httpx2.Response) -> None:
        # The SDK's error leaves out the status, which is all that points to a wrong key or path.
        if response.request.method == "POST":
            code = response.status_code
            connection.http_error = f"HTTP {code} {response.reason_phrase}" if code > 400 else ""

    async with (
        httpx2.AsyncClient(
            headers=server.headers,
            event_hooks={"response": [note_status]},
            timeout=httpx2.Timeout(None, connect=server.connect_seconds),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        ) as http,
        streamable_http_client(
            server.url or "",
            http_client=http,
            max_sse_event_size=2 * limits.ATTACHMENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
