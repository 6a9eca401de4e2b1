"""A request in the form of Chat Completions, kept to what chat templates commonly take."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby

from warmfront.shared.catalogue.models import COMPATIBLE
from warmfront.shared.definitions.attachments import PDF
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.definitions.tools import RECALL
from warmfront.shared.records.messages import Media, Thinking, portable, text_of
from warmfront.shared.text import estimate_tokens
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.providers.base import Request
from warmfront.workers.providers.openai import wire
from warmfront.workers.providers.openai.compatible.think_tags import CLOSE, OPEN
from warmfront.workers.providers.openai.strict import is_strict
from warmfront.workers.providers.openai.wire import Json

ESTIMATE_MARGIN = 1.05
LEAST_OUTPUT = 256
ATTACHED = "[Its attachment follows.]"
_SPOKEN = ("user", "reply", "nudge")
AFTER_RESULTS = "[The attachments of the results above:]"


def body_of(request: Request) -> Json:
    model, settings = request.model, request.settings
    body: Json = {
        "model": model.api_name or model.name,
        "messages": [*_system(request), *_conversation(request)],
        # Ollama ignores `max_completion_tokens`.
        "max_tokens": _output_limit(request),
        "stream": True,
        "stream_options": {"include_usage": True},
        **settings.sampling,
    }
    if offers_tools(request):
        body["tools"] = [{"type": "function", "function": one} for one in wire.functions(request)]
        if request.output_schema:
            body["tool_choice"] = "none"
        elif settings.forced_tool:
            body["tool_choice"] = {"type": "function", "function": {"name": settings.forced_tool}}
        elif settings.tool_choice != "auto":
            body["tool_choice"] = settings.tool_choice
        if not settings.parallel_tool_calls:
            body["parallel_tool_calls"] = False
    if settings.stop_sequences:
        body["stop"] = list(settings.stop_sequences)
    if effort := wire.effort_of(request):
        body["reasoning_effort"] = effort
    if schema := request.output_schema:
        # OpenRouter and Groq enforce it only with `strict`, which some refuse on other schemas.
        form = {"name": wire.SCHEMA_NAME, "schema": schema, "strict": is_strict(schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    return settings.merged(body)


def estimated_prompt(request: Request) -> int:
    system = sum(map(estimate_tokens, request.system))
    return request.head.tokens + system + total_tokens(request.entries)


def _output_limit(request: Request) -> int:
    """A long message stays whole, with a shorter reply, where vLLM would refuse the two."""
    left = request.model.window - round(estimated_prompt(request) * ESTIMATE_MARGIN)
    return min(request.max_tokens, max(left, LEAST_OUTPUT))


def offers_tools(request: Request) -> bool:
    """`recall` alone waits until there is something to recall: a server may refuse all tools."""
    names = request.head.tools.keys()
    if not names or not request.model.calls_tools:
        return False
    return names != {RECALL} or any(e.edited or e.kind not in _SPOKEN for e in request.entries)


def _system(request: Request) -> Iterator[Json]:
    shared = [_text(text) for text in request.head.prefix.system]
    if shared and (ttl := request.markers.prefix):
        shared[-1] = _marked(shared[-1], ttl)
    if parts := [*shared, *map(_text, request.system)]:
        yield {"role": "system", "content": _content(parts, request)}


def _conversation(request: Request) -> Iterator[Json]:
    """What the user says between two replies is one message, since many templates demand it."""
    numbered = enumerate(request.entries)
    for is_reply, group in groupby(numbered, key=lambda pair: pair[1].kind == "reply"):
        if is_reply:
            yield from (entry.memo(COMPATIBLE, _reply) for _, entry in group)
            continue
        said: list[Json] = []
        for position, entry in group:
            parts = _parts(position, entry, request)
            if entry.call is None:
                said += parts
                continue
            # A tool's message takes only text.
            texts = [part for part in parts if "text" in part] or [_text(ATTACHED)]
            yield {
                "role": "tool",
                "tool_call_id": entry.call.id,
                "content": _content(texts, request),
            }
            if media := [part for part in parts if "text" not in part]:
                said += media if said else [_text(AFTER_RESULTS), *media]
        if said:
            yield {"role": "user", "content": _content(said, request)}


def _parts(position: int, entry: Entry, request: Request) -> list[Json]:
    shown = wire.shown(entry, request)
    parts = [_text(part) if isinstance(part, str) else _media(part, request) for part in shown]
    for (place, cut), ttl in request.markers.places.items():
        if place == position:
            last = -1 if entry.call else cut - 1
            parts[last] = _marked(parts[last], ttl)
    return parts


def _content(parts: list[Json], request: Request) -> str | list[Json]:
    """Every server takes a string, and not all take a list."""
    if request.model.markers or any("text" not in part for part in parts):
        return parts
    return "\n\n".join(part["text"] for part in parts)


def _reply(entry: Entry) -> Json:
    """Reasoning goes back in the fields that it came in, which its signature names."""
    message: Json = {"role": "assistant", "content": text_of(portable(entry.blocks))}
    calls: list[Json] = [
        {"id": call.id, "type": "function"}
        | {"function": {"name": call.name, "arguments": wire.as_json(call.input)}}
        for call in entry.calls
    ]
    for block in entry.blocks:
        if isinstance(block, Thinking) and entry.provider == COMPATIBLE:
            kept = json.loads(block.signature)
            name, text = kept["text"], block.text
            if name == "content":
                text = f"{OPEN}{text}{CLOSE}\n\n{message['content']}"
            message |= kept["fields"] | ({name: text} if name else {})
            for call, fields in zip(calls, kept["calls"], strict=False):
                call |= fields
    return message | ({"tool_calls": calls} if calls else {})


def _media(media: Media, request: Request) -> Json:
    if media.media_type == PDF:
        return {"type": "file", "file": wire.file_of(media, request)}
    return {"type": "image_url", "image_url": {"url": wire.data_url(media, request)}}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _marked(part: Json, ttl: Ttl) -> Json:
    return {**part, "cache_control": {"type": "ephemeral", "ttl": ttl}}
