"""The tools that one run can reach: the agent's own, and those of its MCP servers."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from cachetools import LRUCache
from msgspec import structs

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.events import Event
from warmfront.shared.mending import mended
from warmfront.shared.messages import ToolCall
from warmfront.shared.tools import BUILT_IN_NAMES, Tool, trusted
from warmfront.workers.outcomes import MissingCode
from warmfront.workers.tools.mcp import McpError
from warmfront.workers.tools.search import ToolIndex, index_for
from warmfront.workers.work import Work

_indexes: LRUCache[tuple[str, tuple[str, ...]], ToolIndex] = LRUCache(32)
_indexes_lock = threading.Lock()


class Toolbox:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._errors: dict[str, McpError] = {}

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        work = self._work
        own = work.code.tools
        tools = {tool.name: tool.no_laxer_than(own[tool.name]) for tool in work.agent.tools}
        for server in work.agent.mcp_servers:
            try:
                listed = work.control.call(partial(work.runtime.mcp.tools, server))
            except McpError as error:
                self._errors[server] = error
                continue
            for tool in listed:
                if tools.setdefault(tool.name, tool) is not tool:
                    raise InvalidRequest(f"Agent {work.agent.name!r} has two tools {tool.name!r}.")
        return tools

    def all_tools(self) -> list[Tool]:
        """For pinning. A missing server would leave a session without its tools for good."""
        tools = list(self._tools.values())
        for server, error in self._errors.items():
            if server not in self._work.runtime.mcp.names:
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
        function = tool.function or self._work.code.tools[tool.name].function
        assert function
        return function

    def mended(self, call: ToolCall) -> ToolCall:
        """The log keeps the call as it was made. This is what is approved, and what runs."""
        tool = self.known(call.name) or self._work.view.head.tools.get(call.name)
        with contextlib.suppress(Exception):  # The gate says why a schema cannot be applied.
            if tool and isinstance(arguments := mended(call.input, tool.input_schema), dict):
                return structs.replace(call, input=arguments)
        return call

    def refusal(self, tool: Tool) -> str | None:
        """Why this session, or this sender, may not use the tool."""
        view = self._work.view
        allowed = view.pinned.allowed_tools if view.pinned else None
        if allowed is not None and tool.name not in allowed:
            return f"{tool.name} is not available in this conversation."
        if not trusted(view.progress.asked.trust if view.progress else "guest", tool.trust):
            return f"{tool.name} needs a sender with {tool.trust} trust."
        return None

    def search(self, query: str) -> list[str]:
        head, tools = self._work.view.head, self._tools
        name = (head.ref, tuple(tools))
        with _indexes_lock:
            if name not in _indexes:
                _indexes[name] = index_for([t for t in tools.values() if t.name in head.tools])
            index = _indexes[name]
        return index.search(query, allowed=lambda found: not self.refusal(tools[found]))

    def changes(self) -> list[Event]:
        """How the agent has come to differ from what the session pinned."""
        work, pinned = self._work, self._work.view.pinned
        if pinned is None or not (work.agent.mcp_servers or pinned.agent != work.run.agent):
            return []
        known, event = set(work.view.head.tools) - BUILT_IN_NAMES, work.journal.event
        added, removed = sorted(self._tools.keys() - known), sorted(known - self._tools.keys())
        events = [event("mcp.unavailable", server=s, error=str(e)) for s, e in self._errors.items()]
        if (added or removed) and not events:
            events.append(event("tools.changed", added=added, removed=removed))
        if pinned.agent != work.run.agent:
            events.append(event("session.pinned"))
        return events
