"""One message in Anthropic's or OpenAI's form, with the usage that was recorded beside it."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter

from warmfront.orchestrator.client.formats import parse_message
from warmfront.orchestrator.replay.transcript import Entry, Replied, Returned, Said
from warmfront.shared.records.messages import ToolDef
from warmfront.shared.records.usage import Tokens

Json = dict[str, Any]
_MOMENT = TypeAdapter(datetime)
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")


def text_in(content: Any, notes: Counter[str]) -> str:
    message = {"role": "user", "content": _without_media(content, notes)}
    return "\n".join(one.text for one in parse_message(message))


def entries_of(message: Json, at: float | None, notes: Counter[str]) -> list[Entry]:
    entries: list[Entry] = []
    parsed = parse_message(_without_media(message, notes))
    for one in parsed:
        if one.role == "tool":
            entries.append(Returned(one.call_id, one.text, at))
        elif one.role != "assistant":
            entries.append(Said(one.text, at))
    spoken = next((one for one in parsed if one.role == "assistant"), None)
    if spoken or message.get("role") == "assistant":
        reply = Replied(thinking=_thinking_in(message), at=at)
        reply.text, reply.calls = (spoken.text, list(spoken.calls)) if spoken else ("", [])
        reply.id, reply.model = str(message.get("id") or ""), str(message.get("model") or "")
        reply.tokens = tokens_in(message.get("usage"))
        entries.append(reply)
    return entries


def _without_media(content: Any, notes: Counter[str]) -> Any:
    """Before it is parsed, since records often hold only a stub of the data."""
    if isinstance(content, list):
        return [_without_media(part, notes) for part in content]
    if isinstance(content, dict) and content.get("type") in _MEDIA:
        notes["images and files: only text is played"] += 1
        return {"type": "text", "text": "[attachment]"}
    if isinstance(content, dict) and "content" in content:
        return content | {"content": _without_media(content["content"], notes)}
    return content


def _thinking_in(message: Json) -> str:
    """It is billed as output, and then as input."""
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    thoughts = [block.get("thinking") for block in blocks if isinstance(block, dict)]
    thoughts += [message.get("reasoning_content"), message.get("reasoning")]
    return "\n".join(text for text in thoughts if text and isinstance(text, str))


def tool_in(definition: Json) -> ToolDef:
    tool = definition.get("function", definition)
    schema = tool.get("input_schema") or tool.get("inputSchema") or tool.get("parameters")
    return ToolDef(tool["name"], tool.get("description") or "", schema or {"type": "object"})


def tokens_in(usage: Json | None) -> Tokens | None:
    if not usage:
        return None

    def count(name: str, within: str = "") -> int:
        return int(((usage.get(within) or {}) if within else usage).get(name) or 0)

    # OpenAI's two forms count the cached tokens within the prompt, and Anthropic's beside it.
    if "prompt_tokens" in usage:
        read = count("cached_tokens", "prompt_tokens_details")
        return Tokens(count("prompt_tokens") - read, read, output=count("completion_tokens"))
    if read := count("cached_tokens", "input_tokens_details"):
        return Tokens(count("input_tokens") - read, read, output=count("output_tokens"))
    long = count("ephemeral_1h_input_tokens", "cache_creation")
    short = count("cache_creation_input_tokens") - long
    read = count("cache_read_input_tokens")
    return Tokens(count("input_tokens"), read, short, long, count("output_tokens"))


def time_in(item: Json, notes: Counter[str]) -> float | None:
    """From an ISO date, or from seconds or milliseconds. A bad one does not cost its message."""
    names = ("at", "timestamp", "created_at", "created")
    value = next((item[name] for name in names if item.get(name) not in (None, "")), None)
    if value is None:
        return None
    try:
        moment = _MOMENT.validate_python(value)
    except ValueError:
        notes["times: they are neither ISO dates nor epoch times, so usual waits apply"] += 1
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
