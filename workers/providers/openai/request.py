"""A request in the Responses API's form."""

from __future__ import annotations

import json
from collections.abc import Iterator

from warmfront.shared.definitions.attachments import PDF
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.records.messages import Media, Native, Text, Thinking, ToolCall
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import Request, blocks_for, is_plain
from warmfront.workers.providers.openai import wire
from warmfront.workers.providers.openai.wire import Json

LEAST_OUTPUT = 16
_TTLS = {"5m": "30m", "1h": "12h"}


def prompt_of(request: Request) -> Json:
    """The fields that counting tokens and sending have in common."""
    model, settings = request.model, request.settings
    body: Json = {
        "model": model.api_name or model.name,
        "input": [*_instructions(request), *_conversation(request)],
    }
    if functions := wire.functions(request):
        # Left unset, `strict` would make every optional argument required.
        body["tools"] = [{"type": "function", **one, "strict": False} for one in functions]
        if settings.forced_tool:
            body["tool_choice"] = {"type": "function", "name": settings.forced_tool}
        elif settings.tool_choice != "auto":
            body["tool_choice"] = settings.tool_choice
        if not settings.parallel_tool_calls:
            body["parallel_tool_calls"] = False
    if effort := wire.effort_of(request):
        body["reasoning"] = {"effort": effort}
    if schema := request.output_schema:
        form = {"type": "json_schema", "name": wire.SCHEMA_NAME, "schema": schema, "strict": True}
        body["text"] = {"format": form}
    return body


def body_of(request: Request) -> Json:
    body = prompt_of(request) | request.settings.sampling
    body["max_output_tokens"] = max(request.max_tokens, LEAST_OUTPUT)
    # The log is the only state. A project's own tier could cost twice what was reserved.
    body |= {"store": False, "service_tier": "flex" if request.tier == "flex" else "default"}
    if request.model.markers:
        # The implicit mode would charge a write for every prompt, read again or not.
        ping = {} if request.max_tokens else {"prewarm": True}
        body["prompt_cache_options"] = {"mode": "explicit", **ping}
    elif request.head.ref:
        body["prompt_cache_key"] = request.head.ref[:64]
    return request.settings.merged(body)


def _instructions(request: Request) -> Iterator[Json]:
    """As a message, since neither `instructions` nor a tool can carry a breakpoint."""
    prefix = request.head.prefix
    needs_blank = prefix.tools and request.model.markers
    shared = [_text(text) for text in prefix.system or ([" "] if needs_blank else [])]
    if shared and (ttl := request.markers.prefix):
        shared[-1] = _marked(shared[-1], ttl)
    if content := [*shared, *map(_text, request.system)]:
        yield {"type": "message", "role": "developer", "content": content}


def _conversation(request: Request) -> Iterator[Json]:
    marked: dict[int, list[tuple[int, Ttl]]] = {}
    for (position, cut), ttl in request.markers.places.items():
        marked.setdefault(position, []).append((cut, ttl))

    for position, entry in enumerate(request.entries):
        if entry.kind == "reply":
            yield from entry.memo("openai", _reply)
            continue
        if entry.memo("plain", is_plain):
            parts = entry.memo("openai", lambda entry: _parts(entry, request))
        else:
            parts = _parts(entry, request)
        for cut, ttl in marked.get(position, ()):
            parts, last = list(parts), -1 if entry.call else cut - 1
            parts[last] = _marked(parts[last], ttl)
        if entry.call:
            yield {"type": "function_call_output", "call_id": entry.call.id, "output": parts}
        else:
            yield {"type": "message", "role": "user", "content": parts}


def _reply(entry: Entry) -> list[Json]:
    """No item has its id, which would bind it to neighbours that an edit may remove."""
    items: list[Json] = []
    for block in blocks_for("openai", entry):
        match block:
            case Thinking() if entry.provider == "openai":
                summary = [{"type": "summary_text", "text": block.text}] if block.text else []
                sealed = {"encrypted_content": block.signature}
                items.append({"type": "reasoning", "summary": summary, **sealed})
            case Text():
                extra = {"phase": block.phase} if block.phase else {}
                items.append(
                    {"type": "message", "role": "assistant", "content": block.text} | extra
                )
            case ToolCall():
                call = {"name": block.name, "arguments": wire.as_json(block.input)}
                items.append({"type": "function_call", "call_id": block.id, **call})
            case Native():
                items.append(json.loads(block.json))
    while items and items[-1]["type"] == "reasoning":
        items.pop()  # It is refused without the item that it led to.
    return items


def _parts(entry: Entry, request: Request) -> list[Json]:
    parts = wire.shown(entry, request)
    return [_text(part) if isinstance(part, str) else _media(part, request) for part in parts]


def _media(media: Media, request: Request) -> Json:
    if media.media_type == PDF:
        return {"type": "input_file", **wire.file_of(media, request)}
    # At its original size, an image could cost more tokens than were reserved for it.
    return {"type": "input_image", "image_url": wire.data_url(media, request), "detail": "high"}


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}


def _marked(part: Json, ttl: Ttl) -> Json:
    return {**part, "prompt_cache_breakpoint": {"mode": "explicit", "ttl": _TTLS[ttl]}}
