"""Deferred tools on a model that cannot load one later. It reaches them through `call_tool`."""

from warmfront.shared.definitions.tools import CALL_TOOL, DISCOVER
from warmfront.shared.records.messages import ToolDef
from warmfront.workers.context.head import Head

_PROPERTIES = {"name": {"type": "string"}, "arguments": {"type": "object"}}
CALL_TOOL_DEFINITION = ToolDef(
    CALL_TOOL,
    f"Call a tool that {DISCOVER} has described.",
    {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES)},
)


def without_deferral(head: Head) -> list[ToolDef]:
    shown = [tool for tool in head.prefix.tools if not tool.deferred]
    return [*shown, CALL_TOOL_DEFINITION] if head.defers else shown


def described_for_call_tool(tool: ToolDef) -> str:
    return f"Use this through {CALL_TOOL}: {tool.text}"
