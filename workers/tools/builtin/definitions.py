"""The definitions of the built-in tools. Every call pays for them, so they are short."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.tools import DELEGATE, DISCOVER, RECALL
from warmfront.shared.limits import DELEGATION_WIDTH
from warmfront.shared.records.messages import ToolDef

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


def _object(required: list[str] | None = None, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties}
    return {**schema, "required": required} if required else schema


RECALL_DEFINITION = ToolDef(
    RECALL,
    "Read earlier content of this conversation that is out of view: by ref, or search by query.",
    _object(ref=_NUMBER, query=_TEXT, offset=_NUMBER),
)
DISCOVER_DEFINITION = ToolDef(
    DISCOVER,
    "Load more tools. Give their names, separated by commas, or describe what you need to do.",
    _object(["query"], query=_TEXT),
)


def definitions(agent: Agent, *, defers: bool) -> Iterator[ToolDef]:
    if agent.context.editing or agent.tools or agent.mcp_servers or agent.delegates:
        yield RECALL_DEFINITION
    if defers:
        yield DISCOVER_DEFINITION
    if agent.delegates:
        yield _delegate_definition(agent)


def _delegate_definition(agent: Agent) -> ToolDef:
    delegates = sorted(agent.delegates, key=lambda delegate: delegate.name)
    roster = "\n".join(f"- {one.name}: {one.description}".rstrip(": ") for one in delegates)
    names = {"type": "string", "enum": [one.name for one in delegates]}
    task = _object(["agent", "task"], agent=names, task={"type": "string", "minLength": 1})
    tasks = {"type": "array", "items": task, "minItems": 1, "maxItems": DELEGATION_WIDTH}
    return ToolDef(
        DELEGATE,
        "Give tasks to other agents, who work at the same time, and get their answers. They see "
        f"only their task and `context`, which is for what they all need.\n{roster}",
        _object(["tasks"], tasks=tasks, context=_TEXT),
    )
