"""What a step needs if a cheaper model is to take over its items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warmfront.shared.definitions.agent import Agent, schema_of
from warmfront.shared.errors import did_you_mean


def require_comparable(agent: Agent, cheaper_model: str, fields: Sequence[str]) -> None:
    """`agent` has the step's output type. Raises `ValueError`."""
    if agent.output is None:
        raise ValueError("cheaper_model needs a typed output, so that answers can be compared")
    if cheaper_model == agent.model:
        raise ValueError("cheaper_model is the agent's own model")
    for member in agent.team:
        unsafe = [repr(tool.name) for tool in member.tools if tool.has_side_effects]
        unsafe += [f"MCP server {name!r}, for all we know," for name in member.mcp_servers]
        if unsafe:
            raise ValueError(
                f"with cheaper_model some items run twice, and {unsafe[0]} has side effects. "
                "Mark a tool that has none with read_only=True"
            )
    schema = schema_of(agent.output)
    for path in fields:
        rule = schema
        for name in path.split("."):
            known = _fields(rule, schema)
            if name not in known:
                hint = did_you_mean(name, known)
                raise ValueError(f"agree_on: the output has no field {path!r}.{hint}")
            rule = known[name]


def _fields(rule: Any, schema: dict[str, Any]) -> dict[str, Any]:
    """Of an object, or of any object that the rule allows."""
    if not isinstance(rule, dict):
        return {}
    found: dict[str, Any] = {}
    for one in (rule, *rule.get("anyOf", ()), *rule.get("oneOf", ()), *rule.get("allOf", ())):
        if isinstance(one, dict):
            name = one.get("$ref", "").rpartition("/")[2]
            named = (schema.get("$defs") or schema.get("definitions") or {}).get(name, one)
            found |= named.get("properties", {})
    return found
