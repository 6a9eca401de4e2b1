"""The tools that one run can reach: the agent's own, and those of its MCP servers."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from cachetools import LRUCache
from msgspec import structs

from warmfront.shared.definitions.tools import BUILT_IN_NAMES, Tool, trusted
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.json_schema.mending import mended
from warmfront.shared.records.events import Event
from warmfront.shared.records.messages import ToolCall
from warmfront.workers.agent.cancellation import Control, MissingCode
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.tools.discovery.search import ToolIndex
from warmfront.workers.tools.mcp.hub import McpError, McpHub

_indexes: LRUCache[tuple[str, tuple[str, ...]], ToolIndex] = LRUCache(32)
_indexes_lock = threading.Lock()


class Toolbox:
    def __init__(
        self, session: OpenSession, own: Mapping[str, Tool], mcp: McpHub, control: Control
    ) -> None:
        """`own` has the functions of the agent's tools."""
        self._session, self._own, self._mcp, self._control = session, own, mcp, control
        self._errors: dict[str, McpError] = {}

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        session = self._session
        own = self._own
        tools = {tool.name: tool.no_laxer_than(own[tool.name]) for tool in session.agent.tools}
        for server in session.agent.mcp_servers:
            try:
                listed = self._control.call(partial(self._mcp.tools, server))
            except McpError as error:
                self._errors[server] = error
                continue
            for tool in listed:
                if tools.setdefault(tool.name, tool) is not tool:
                    raise InvalidRequest(
                        f"Agent {session.agent.name!r} has two tools {tool.name!r}."
                    )
        return tools

    def all_tools(self) -> list[Tool]:
        """For pinning. A missing server would leave a session without its tools for good."""
        tools = list(self._tools.values())
        for server, error in self._errors.items():
            if server not in self._mcp.names:
                raise MissingCode(str(error))
            raise error
        return tools

    def known(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def get(self, name: str) -> Tool | None:
        if name not in self._tools and self._errors:
            del self._tools  # A server was down, and may be back.
            self._errors = {}
        return self.known(name)

    def why_missing(self) -> str:
        return " ".join(map(str, self._errors.values()))

    def function(self, tool: Tool) -> Callable[..., Any]:
        function = tool.function or self._own[tool.name].function
        assert function
        return function

    def mended(self, call: ToolCall) -> ToolCall:
        """The log keeps the call as it was made. This is what is approved, and what runs."""
        tool = self.known(call.name) or self._session.view.head.tools.get(call.name)
        with contextlib.suppress(Exception):  # The gate says why a schema cannot be applied.
            if tool and isinstance(arguments := mended(call.input, tool.input_schema), dict):
                return structs.replace(call, input=arguments)
        return call

    def refusal(self, tool: Tool) -> str | None:
        """Why this session, or this sender, may not use the tool."""
        view = self._session.view
        allowed = view.pinned.allowed_tools if view.pinned else None
        if allowed is not None and tool.name not in allowed:
            return f"{tool.name} is not available in this conversation."
        if not trusted(view.progress.asked.trust if view.progress else "guest", tool.trust):
            return f"{tool.name} needs a sender with {tool.trust} trust."
        return None

    def search(self, query: str) -> list[str]:
        head, tools = self._session.view.head, self._tools
        name = (head.ref, tuple(tools))
        with _indexes_lock:
            if name not in _indexes:
                _indexes[name] = ToolIndex([t for t in tools.values() if t.name in head.tools])
            index = _indexes[name]
        return index.search(query, allowed=lambda found: not self.refusal(tools[found]))

    def changes(self) -> list[Event]:
        """How the agent has come to differ from what the session pinned."""
        session, pinned = self._session, self._session.view.pinned
        if pinned is None or not (session.agent.mcp_servers or pinned.agent != session.run.agent):
            return []
        known, event = set(session.view.head.tools) - BUILT_IN_NAMES, session.journal.event
        added, removed = sorted(self._tools.keys() - known), sorted(known - self._tools.keys())
        events = [event("mcp.unavailable", server=s, error=str(e)) for s, e in self._errors.items()]
        if (added or removed) and not events:
            events.append(event("tools.changed", added=added, removed=removed))
        if pinned.agent != session.run.agent:
            events.append(event("session.pinned"))
        return events
