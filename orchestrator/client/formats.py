"""Anthropic's and OpenAI's message lists, read into one plain form and written from it."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from warmfront.shared.definitions.attachments import PDF, Attachment
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.text import well_formed, well_formed_data

Format = Literal["anthropic", "openai"]
Role = Literal["system", "user", "assistant", "tool"]
Json = dict[str, Any]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_THINKING = ("thinking", "redacted_thinking", "reasoning")
"""It is signed for the prompt that it came after, so it cannot be sent again."""


@dataclass(frozen=True)
class PlainMessage:
    role: Role
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    is_error: bool = False


def parse_message(message: Any) -> list[PlainMessage]:
    """One of either provider, or an item of OpenAI's Responses. Order and pairing are not checked.

    Tool results that it holds come first, each as a message. Raises `InvalidRequest`.
    """
    try:
        return list(_parse(_fields(message)))
    except KeyError as error:
        raise InvalidRequest(f"It lacks the field {error}.") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise InvalidRequest(str(error)) from None


def _parse(message: Mapping[str, Any]) -> Iterator[PlainMessage]:
    kind = message.get("type")
    if kind == "function_call":
        yield PlainMessage("assistant", calls=(_call(message["call_id"], message),))
    elif kind == "function_call_output":
        yield PlainMessage("tool", *_content(message["output"]), call_id=message["call_id"])
    elif kind and "role" not in message and "content" not in message and kind not in _THINKING:
        yield PlainMessage("assistant", *_content([message]))
    elif kind not in _THINKING:
        yield from _parse_with_role(message)


def _parse_with_role(message: Mapping[str, Any]) -> Iterator[PlainMessage]:
    if message["role"] not in _ROLES:
        raise ValueError(f"Its role is {message['role']!a}, and not one of {', '.join(_ROLES)}.")
    if "parts" in message:
        raise ValueError("It has parts. Only Anthropic's and OpenAI's messages can be read.")
    calls, rest = [], []
    for part in _parts(message.get("content") or message.get("refusal")):
        if part.get("type") == "tool_result":
            text, attachments = _content(part.get("content"))
            failed = bool(part.get("is_error"))
            yield PlainMessage("tool", text, attachments, (), str(part["tool_use_id"]), failed)
        elif part.get("type") == "tool_use":
            calls.append(_call(part["id"], part))
        else:
            rest.append(part)
    for call in map(_fields, message.get("tool_calls") or ()):
        calls.append(_call(call.get("id") or "", call.get("function") or call["custom"]))
    if legacy := message.get("function_call"):
        calls.append(_call(legacy["name"], legacy))
    role, (text, attachments) = _ROLES[message["role"]], _content(rest)
    if role == "tool":
        answers = message["name" if message["role"] == "function" else "tool_call_id"]
        yield PlainMessage(role, text, attachments, call_id=str(answers))
    elif text.strip() or attachments or calls:
        yield PlainMessage(role, text, attachments, tuple(calls))


def _fields(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):  # As the SDKs return them.
        return value.model_dump(exclude_none=True, warnings=False)
    if not isinstance(value, Mapping):
        raise TypeError(f"It holds a {type(value).__name__} where a mapping belongs.")
    return value


def _parts(content: Any) -> list[Mapping[str, Any]]:
    """What is no typed part, such as a tool's data, is text."""
    parts = [] if content is None else content if isinstance(content, list | tuple) else [content]
    fields = [_fields(part) if isinstance(part, BaseModel) else part for part in parts]
    if all(
        isinstance(part, str) or (isinstance(part, Mapping) and "type" in part) for part in fields
    ):
        return [{"type": "text", "text": p} if isinstance(p, str) else p for p in fields]
    return [{"type": "text", "text": _as_json(content)}]


def _content(content: Any) -> tuple[str, tuple[Attachment, ...]]:
    read = [_part(part) for part in _parts(content) if part["type"] not in _THINKING]
    text = "\n".join(part for part in read if isinstance(part, str))
    return well_formed(text), tuple(part for part in read if isinstance(part, Attachment))


def _part(part: Mapping[str, Any]) -> str | Attachment:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "refusal", "refusal": str(text)} | {"source": {"type": "text", "data": text}}:
            return str(text)
        case {"source": {"type": "base64", "data": data}}:
            return Attachment(base64.b64decode(data), name=part.get("title") or "")
        case (
            {"image_url": {"url": str(url)} | str(url)}
            | {"source": {"url": str(url)}}
            | {"file": {"file_data": str(url)}}
            | {"file_data": str(url)}
        ):
            if url.startswith(("http:", "https:")):
                return f"[An attachment at {url}, which was not fetched]"
            name = part.get("file", part).get("filename") or ""
            return Attachment(base64.b64decode(url.rpartition(",")[2]), name=name)
        case {"type": "input_audio" | "audio"}:
            return "[Audio, which could not be kept]"
    return _as_json({name: value for name, value in part.items() if name != "cache_control"})


def _call(call_id: Any, call: Mapping[str, Any]) -> ToolCall:
    arguments = call.get("arguments", call.get("input")) or {}
    if isinstance(arguments, str):
        try:
            arguments = from_json(well_formed(arguments), allow_inf_nan=False)
        except ValueError:  # Models do write broken JSON, and it is in people's logs.
            arguments = {"input": arguments}
    data = from_json(
        _as_json(arguments if isinstance(arguments, Mapping) else {"input": arguments})
    )
    return ToolCall(well_formed(str(call_id)), well_formed(call["name"]), data)


def _as_json(value: Any) -> str:
    return to_json(well_formed_data(value), inf_nan_mode="strings").decode()


def render_messages(messages: Iterable[PlainMessage], format: Format) -> list[Json]:
    if format not in ("anthropic", "openai"):
        raise InvalidRequest(f"The format is 'anthropic' or 'openai', not {format!r}.")
    return _for_anthropic(messages) if format == "anthropic" else _for_openai(messages)


def _for_anthropic(messages: Iterable[PlainMessage]) -> list[Json]:
    rendered: list[Json] = []
    after_result = False
    for message in messages:
        blocks: list[Json] = [*map(_anthropic_media, message.attachments)]
        blocks += [{"type": "text", "text": message.text}] if message.text.strip() else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}
            for call in message.calls
        ]
        content = blocks if message.attachments or message.calls else message.text
        if message.role != "tool":
            rendered.append({"role": message.role, "content": content})
        else:
            if not after_result:
                rendered.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message.call_id, "content": content}
            rendered[-1]["content"].append(
                result | ({"is_error": True} if message.is_error else {})
            )
        after_result = message.role == "tool"
    return rendered


def _anthropic_media(attachment: Attachment) -> Json:
    source = {"type": "base64", "media_type": attachment.media_type, "data": _encoded(attachment)}
    if attachment.media_type != PDF:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} | (
        {"title": attachment.name} if attachment.name else {}
    )


def _for_openai(messages: Iterable[PlainMessage]) -> list[Json]:
    """A tool's message takes only text, so its attachments follow the round, as a user's."""
    rendered: list[Json] = []
    shown: list[Json] = []
    for message in messages:
        media = [*map(_openai_media, message.attachments)]
        if message.role == "tool":
            result = {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
            rendered.insert(len(rendered) - bool(shown), result)
            if media and not shown:
                rendered.append({"role": "user", "content": shown})
            shown += media
            continue
        shown = []
        text = [{"type": "text", "text": message.text}] if message.text else []
        one: Json = {
            "role": message.role,
            "content": media + text if media else message.text or None,
        }
        if message.calls:
            one["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.input)},
                }
                for call in message.calls
            ]
        rendered.append(one)
    return rendered


def _openai_media(attachment: Attachment) -> Json:
    url = f"data:{attachment.media_type};base64,{_encoded(attachment)}"
    if attachment.media_type != PDF:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": attachment.name or "file.pdf", "file_data": url}}


def _encoded(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()
