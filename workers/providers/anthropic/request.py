"""A request in the Messages API's form."""

from __future__ import annotations

from typing import Any

from warmfront.shared.definitions.attachments import PDF
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.records.messages import Block, Media, Text, Thinking, ToolCall, ToolReference
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import Request, is_plain
from warmfront.workers.providers.deferral import described_for_call_tool, without_deferral
from warmfront.workers.providers.tool_schema import adapted

Json = dict[str, Any]


def prompt_of(request: Request) -> Json:
    """The fields that counting tokens and sending have in common."""
    model, tools = request.model, _tools(request)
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
    if isinstance(request.thinking, int):
        body["thinking"] = {"type": "enabled", "budget_tokens": request.thinking}
    elif request.thinking:
        body["thinking"] = {"type": request.thinking}
    if request.effort:
        body["output_config"] = {"effort": request.effort}
    return body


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
    blocks = [_block(block, request) for block in entry.blocks]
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
            return _text(block.text)
        case ToolCall():
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case Thinking(redacted=True):
            return {"type": "redacted_thinking", "data": block.signature}
        case Thinking():
            return {"type": "thinking", "thinking": block.text, "signature": block.signature}
        case Media():
            media_type, data = request.encode(block)
            source = {"type": "base64", "media_type": media_type, "data": data}
            return {"type": "document" if block.media_type == PDF else "image", "source": source}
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
