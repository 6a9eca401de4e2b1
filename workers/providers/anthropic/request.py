"""A request in the Messages API's form."""

from __future__ import annotations

import json
from itertools import takewhile
from typing import Any

from warmfront.shared.definitions.attachments import PDF
from warmfront.shared.definitions.model_settings import ModelSettings
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.records.messages import (
    Block,
    Media,
    Native,
    Text,
    Thinking,
    ToolCall,
    ToolReference,
)
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.anthropic.native import definition_of
from warmfront.workers.providers.base import Request, blocks_for, is_plain
from warmfront.workers.providers.deferral import described_for_call_tool, without_deferral
from warmfront.workers.providers.tool_schema import adapted

Json = dict[str, Any]


def body_of(request: Request, platform: str = "anthropic") -> Json:
    body = {**prompt_of(request, platform), "max_tokens": request.max_tokens}
    settings = request.settings
    if request.output_schema and not request.max_tokens:
        body["max_tokens"] = 1  # The schema is part of what is cached, and 0 is refused with it.
    if settings.stop_sequences:
        body["stop_sequences"] = list(settings.stop_sequences)
    if request.container:
        body["container"] = request.container
    return settings.merged(body | settings.sampling)


def prompt_of(request: Request, platform: str = "anthropic") -> Json:
    """The fields that counting tokens and sending have in common."""
    model = request.model
    tools = [*(definition_of(tool, platform) for tool in request.server_tools), *_tools(request)]
    system: list[Json] = [_text(text) for text in request.head.prefix.system]
    if ttl := request.markers.prefix:
        if system:
            system[-1] = _marked(system[-1], ttl)
        else:
            last = max(n for n, tool in enumerate(tools) if "defer_loading" not in tool)
            tools = [*tools[:last], _marked(tools[last], ttl), *tools[last + 1 :]]
    system += map(_text, request.system)

    body: Json = {"model": model.api_name or model.name, "messages": _messages(request)}
    if system:
        body["system"] = system
    if tools:
        body["tools"] = tools
    if tools and (choice := _tool_choice(request.settings)):
        body["tool_choice"] = choice
    if thinking := _thinking(request):
        body["thinking"] = thinking
    config: Json = {"effort": request.effort} if request.effort else {}
    if request.output_schema:
        config["format"] = {"type": "json_schema", "schema": request.output_schema}
    return body | ({"output_config": config} if config else {})


def _tool_choice(settings: ModelSettings) -> Json | None:
    if settings.tool_choice == "none":
        return {"type": "none"}
    choice: Json = {} if settings.parallel_tool_calls else {"disable_parallel_tool_use": True}
    if settings.forced_tool:
        return {"type": "tool", "name": settings.forced_tool, **choice}
    if settings.forces_tool:
        return {"type": "any", **choice}
    return {"type": "auto", **choice} if choice else None


def _thinking(request: Request) -> Json | None:
    if request.thinking in (None, "disabled"):
        return {"type": "disabled"} if request.thinking else None
    if not isinstance(request.thinking, int):
        return {"type": request.thinking, "display": "summarized"}
    # A round of tools that began without thinking, as on another model, must end without it.
    this_round = list(takewhile(lambda e: e.call or e.kind == "reply", reversed(request.entries)))
    if this_round and not any(entry.has_thinking for entry in this_round):
        return None
    return {"type": "enabled", "budget_tokens": request.thinking, "display": "summarized"}


def _tools(request: Request) -> list[Json]:
    head, native = request.head, request.model.deferred_tools
    form = f"anthropic, native deferral {native}"
    if form not in head.rendered:
        head.rendered[form] = [
            {"name": tool.name, "input_schema": adapted(tool.input_schema)}
            | ({"description": tool.description} if tool.description else {})
            | ({"defer_loading": True} if tool.deferred else {})
            for tool in (head.prefix.tools if native else without_deferral(head))
        ]
    tools: Any = head.rendered[form]
    return list(tools)


def _messages(request: Request) -> list[Json]:
    marked: dict[int, list[tuple[int, Ttl]]] = {}
    for (position, cut), ttl in request.markers.places.items():
        marked.setdefault(position, []).append((cut, ttl))

    messages: list[Json] = []
    role = ""
    for position, entry in enumerate(request.entries):
        if entry.memo("plain", is_plain):
            content = entry.memo("anthropic", lambda entry: _content(entry, request))
        else:
            content = _content(entry, request)
        for cut, ttl in marked.get(position, ()):
            content = list(content)
            last = 0 if entry.call else cut - 1
            content[last] = _marked(content[last], ttl)
        speaker = "assistant" if entry.kind == "reply" else "user"
        if speaker == role:
            messages[-1]["content"] += content
        else:
            messages.append({"role": (role := speaker), "content": list(content)})
    return messages


def _content(entry: Entry, request: Request) -> list[Json]:
    blocks = [_block(block, request) for block in blocks_for("anthropic", entry)]
    if entry.call is None:
        return blocks
    result: Json = {"type": "tool_result", "tool_use_id": entry.call.id}
    if blocks:
        result["content"] = blocks
    if entry.is_error:
        result["is_error"] = True
    return [result]


def _block(block: Block, request: Request) -> Json:
    match block:
        case Text():
            return _text(block.text) | (json.loads(block.extra) if block.extra else {})
        case Native():
            return dict(json.loads(block.json))
        case ToolCall():
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case Thinking(redacted=True):
            return {"type": "redacted_thinking", "data": block.signature}
        case Thinking():
            return {"type": "thinking", "thinking": block.text, "signature": block.signature}
        case Media():
            media_type, data = request.encode(block)
            source = {"type": "base64", "media_type": media_type, "data": data}
            if block.media_type != PDF:
                return {"type": "image", "source": source}
            cited = {"title": block.name or "attachment", "citations": {"enabled": True}}
            return {"type": "document", "source": source} | (
                cited if request.settings.citations else {}
            )
        case ToolReference() if request.model.deferred_tools:
            return {"type": "tool_reference", "tool_name": block.name}
        case ToolReference():
            return _text(described_for_call_tool(request.head.tools[block.name]))
    raise AssertionError(block)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _marked(block: Json, ttl: Ttl) -> Json:
    marker = {"type": "ephemeral", "ttl": ttl} if ttl == "1h" else {"type": "ephemeral"}
    return {**block, "cache_control": marker}
