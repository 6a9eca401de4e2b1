"""The shape of a request, and the 400s that it can earn by its shape alone."""

import re
from typing import Any, NamedTuple

from warmfront.simulator.models import Model
from warmfront.simulator.request import Json
from warmfront.simulator.serving.errors import Rejection

BINDING_BETA = "thinking-binding-controls-2026-08-01"
THINKING_TYPES = ("thinking", "redacted_thinking")

_FIELDS = {
    "anthropic_beta",
    "anthropic_version",
    "cache_control",
    "container",
    "diagnostics",
    "inference_geo",
    "max_tokens",
    "messages",
    "metadata",
    "model",
    "output_config",
    "service_tier",
    "speed",
    "stop_sequences",
    "stream",
    "system",
    "thinking",
    "tool_choice",
    "tools",
}
_SAMPLING = {"temperature", "top_p", "top_k"}
_SAMPLING_REMOVED = "2026-10-21"
_NOT_SIMULATED = {"compaction", "context_management", "mcp_servers"}
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_BEFORE_4_7 = re.compile(r"claude-[a-z]+-4-[56]")
_TOOL_ID = re.compile(r"[a-zA-Z0-9_-]+")


class Turn(NamedTuple):
    """Consecutive messages of one role, merged. Each block comes with its path in the request."""

    role: str
    blocks: list[tuple[str, Json]]


def as_blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    if not isinstance(content, list | None):
        raise Rejection("content: Input should be a string or a list of blocks")
    return content or []


def forces_tool(body: Json) -> bool:
    return (body.get("tool_choice") or {}).get("type") in ("any", "tool")


def check_fields(body: Json, version: str, platform: str) -> None:
    allowed = _FIELDS if version >= _SAMPLING_REMOVED else _FIELDS | _SAMPLING
    if platform != "anthropic":
        allowed = allowed - {"diagnostics"}
    if platform == "bedrock-legacy":
        allowed = allowed - {"cache_control"}
    for name in body:
        if name in _NOT_SIMULATED:
            raise Rejection(f"{name}: the simulator does not implement this feature")
        if name not in allowed:
            raise Rejection(f"{name}: Extra inputs are not permitted")


def check_settings(body: Json, model: Model, betas: str) -> None:
    thinking = body.get("thinking") or {}
    if thinking and thinking["type"] not in model.thinking_types:
        raise Rejection(f"thinking.type: `{thinking['type']}` is not supported on this model")
    if "budget_tokens" in thinking and thinking["type"] != "enabled":
        raise Rejection("thinking.budget_tokens: Extra inputs are not permitted")
    if thinking.get("block_binding"):
        if BINDING_BETA not in betas:
            raise Rejection(f"thinking.block_binding: requires the beta {BINDING_BETA}")
        if thinking["type"] in ("disabled", "between_tools"):
            raise Rejection(f"thinking.block_binding: not allowed with `{thinking['type']}`")
    if any(sequence.isspace() for sequence in body.get("stop_sequences") or ()):
        raise Rejection("stop_sequences: each stop sequence must contain non-whitespace")
    if body.get("tool_choice") and not body.get("tools"):
        raise Rejection("tool_choice: may only be specified while providing tools")
    if forces_tool(body) and thinking.get("type") == "enabled":
        raise Rejection("Thinking may not be enabled when tool_choice forces tool use.")
    if forces_tool(body) and not model.allows_forced_tools:
        raise Rejection("tool_choice: types `any` and `tool` are not supported on this model")


def check_max_tokens(body: Json, model: Model, streaming: bool) -> None:
    limit = body["max_tokens"]
    if type(limit) is not int or not 0 <= limit <= model.max_output:
        raise Rejection(f"max_tokens: {limit!r} is not an integer from 0 to {model.max_output}")
    thinking = body.get("thinking") or {}
    budgeted = thinking.get("type") == "enabled"
    if limit == 0:
        conflicts = {
            "stream": streaming,
            "thinking.type `enabled`": budgeted,
            "output_config.format": (body.get("output_config") or {}).get("format"),
            "a forced tool_choice": forces_tool(body),
        }
        for name, present in conflicts.items():
            if present:
                raise Rejection(f"max_tokens: 0 cannot be used with {name}")
    if budgeted and not 1024 <= thinking["budget_tokens"] < limit:
        raise Rejection("thinking.budget_tokens: must be at least 1024 and less than max_tokens")


def read_tools(body: Json) -> dict[str, Json]:
    tools: dict[str, Json] = {}
    for index, tool in enumerate(body.get("tools") or ()):
        name = tool["name"]
        if not _TOOL_NAME.fullmatch(name):
            raise Rejection(f"tools.{index}.name: String should match '^{_TOOL_NAME.pattern}$'")
        if name in tools:
            raise Rejection(f"tools: Tool names must be unique, but `{name}` is repeated")
        if tool.get("type") in (None, "custom") and tool["input_schema"].get("type") != "object":
            raise Rejection(f"tools.{index}.input_schema.type: Input should be 'object'")
        _check_schema(f"tools.{index}.custom.input_schema", tool.get("input_schema") or {})
        if tool.get("defer_loading") and tool.get("cache_control"):
            raise Rejection(f"tools.{index}: a tool with defer_loading cannot have cache_control")
        tools[name] = tool
    if tools and all(tool.get("defer_loading") for tool in tools.values()):
        raise Rejection("tools: At least one tool must have defer_loading=false")
    choice = body.get("tool_choice") or {}
    if choice.get("type") == "tool" and choice["name"] not in tools:
        raise Rejection(f"tool_choice: Tool `{choice['name']}` not found in provided tools")
    return tools


def _check_schema(path: str, schema: Json) -> None:
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        raise Rejection(f"{path}: does not support oneOf, allOf, or anyOf at the top level")
    if not all(map(_PROPERTY.fullmatch, schema.get("properties", ()))):
        raise Rejection(f"{path}.properties: Property keys should match '^{_PROPERTY.pattern}$'")


def check_platform(body: Json, name: str, platform: str, path: str) -> None:
    is_older = _BEFORE_4_7.search(name)
    version = body.get("anthropic_version")
    if platform == "bedrock-legacy" and is_older and version != "bedrock-2023-05-31":
        raise Rejection("anthropic_version: must be bedrock-2023-05-31 for this model")
    if "/locations/europe-west1/" in path and not is_older:
        raise Rejection(f"Publisher model {name} is not servable in region europe-west1.")


def read_system(body: Json) -> list[Json]:
    blocks = as_blocks(body.get("system"))
    for index, block in enumerate(blocks):
        _check_text(f"system.{index}", block)
    return blocks


def read_turns(body: Json, model: Model, tools: dict[str, Json]) -> list[Turn]:
    turns: list[Turn] = []
    for index, message in enumerate(body["messages"]):
        role, blocks = message["role"], as_blocks(message["content"])
        if role not in ("user", "assistant", "system"):
            raise Rejection(f"messages.{index}.role: Unexpected role `{role}`")
        if not blocks:
            raise Rejection(f"messages.{index}: all messages must have non-empty content")
        if not turns or turns[-1].role != role:
            turns.append(Turn(role, []))
        for position, block in enumerate(blocks):
            path = f"messages.{index}.content.{position}"
            _check_block(path, role, block, tools)
            if position and block["type"] == blocks[position - 1]["type"] == "thinking":
                raise Rejection(f"{path}: `thinking` blocks in a message cannot be modified")
            turns[-1].blocks.append((path, block))
    if not turns:
        raise Rejection("messages: at least one message is required")
    _check_roles(turns, model)
    _check_pairs(turns)
    return turns


def _check_text(path: str, block: Json) -> None:
    if not block["text"]:
        raise Rejection(f"{path}: text content blocks must be non-empty")
    if block["text"].isspace():
        raise Rejection(f"{path}: text content blocks must contain non-whitespace text")


def _check_block(path: str, role: str, block: Json, tools: dict[str, Json]) -> None:
    kind = block["type"]
    if kind == "text":
        _check_text(path, block)
    elif kind == "tool_result":
        if role != "user":
            raise Rejection(f"{path}: `tool_result` blocks can only be in `user` messages")
        if not isinstance(block.get("content"), str):
            _check_result(path, as_blocks(block.get("content")), tools)
    elif kind == "tool_use" or kind in THINKING_TYPES:
        if role != "assistant":
            raise Rejection(f"{path}: `{kind}` blocks can only be in `assistant` messages")
        if kind != "tool_use":
            if block.get("cache_control"):
                raise Rejection(f"{path}: cache_control cannot be set on `{kind}` blocks")
        elif not _TOOL_ID.fullmatch(block["id"]):
            raise Rejection(f"{path}.id: String should match '^{_TOOL_ID.pattern}$'")
        elif len(block["name"]) > 200:
            raise Rejection(f"{path}.tool_use.name: String should have at most 200 characters")
        elif not isinstance(block["input"], dict):
            raise Rejection(f"{path}.input: Input should be a valid dictionary")


def _check_result(path: str, content: list[Json], tools: dict[str, Json]) -> None:
    for index, block in enumerate(content):
        if block["type"] == "text":
            _check_text(f"{path}.content.{index}", block)
        elif block["type"] == "tool_reference":
            if block["tool_name"] not in tools:
                raise Rejection(f"{path}: Tool reference `{block['tool_name']}` not found in tools")
            if any(other["type"] != "tool_reference" for other in content):
                raise Rejection(f"{path}: `tool_reference` cannot be mixed with other content")


def _check_roles(turns: list[Turn], model: Model) -> None:
    for index, turn in enumerate(turns):
        if turn.role != "system":
            continue
        path = turn.blocks[0][0]
        if not model.allows_system_messages:
            raise Rejection(f"{path}: role `system` is not supported on this model")
        follows_user = index > 0 and turns[index - 1].role == "user"
        if not follows_user or (index + 1 < len(turns) and turns[index + 1].role != "assistant"):
            raise Rejection(
                f"{path}: a `system` message must follow a `user` message, and be last or "
                "precede an `assistant` message"
            )
    if turns[-1].role == "assistant":
        path, last = turns[-1].blocks[-1]
        is_paused = any(block["type"] == "server_tool_use" for _, block in turns[-1].blocks)
        if not (model.allows_prefill or is_paused):
            raise Rejection(f"{path}: This model does not support assistant message prefill")
        if last["type"] == "text" and last["text"][-1].isspace():
            raise Rejection(f"{path}: final assistant content cannot end with trailing whitespace")


def _check_pairs(turns: list[Turn]) -> None:
    seen: set[str] = set()
    waiting: dict[str, str] = {}
    for turn in turns:
        asked: dict[str, str] = {}
        for path, block in turn.blocks:
            if block["type"] == "tool_result":
                if waiting.pop(block["tool_use_id"], None) is None:
                    raise Rejection(
                        f"{path}: unexpected `tool_use_id` {block['tool_use_id']}. Each "
                        "`tool_result` must answer one `tool_use` in the previous message"
                    )
            elif waiting:
                break
            elif block["type"] == "tool_use":
                if block["id"] in seen:
                    raise Rejection(f"{path}: `tool_use` ids must be unique")
                seen.add(block["id"])
                asked[block["id"]] = path
        if waiting:
            break
        waiting = asked
    if waiting:
        raise Rejection(
            f"{next(iter(waiting.values()))}: `tool_use` ids were found without `tool_result` "
            f"blocks immediately after: {', '.join(waiting)}"
        )
