"""A request in the form of Gemini's generateContent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from warmfront.shared.records.messages import Block, Media, Text, Thinking, ToolCall, ToolReference
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import Request, is_plain
from warmfront.workers.providers.deferral import described_for_call_tool, without_deferral

Json = dict[str, Any]

UNSIGNED = "skip_thought_signature_validator"
"""Stands in on a call that another model made, or whose thinking has been dropped."""


def prompt_of(request: Request) -> Json:
    """The whole prompt, whatever cache the request names."""
    return {**_fixed(request), "contents": _contents(_turns(request.entries, request))}


def cached_part(request: Request) -> Json:
    """What a cache of the prompt up to `cached_until` holds."""
    position, blocks = request.cached_until
    turns = list(_turns(request.entries[:position], request))
    if blocks:
        turns.append(("user", _parts(request.entries[position], request)[:blocks]))
    return _fixed(request) | ({"contents": _contents(turns)} if turns else {})


def body_of(request: Request) -> Json:
    config: Json = {"maxOutputTokens": request.max_tokens}
    # The API takes a budget or a level, never both.
    if isinstance(request.thinking, int) or request.thinking == "disabled":
        budget = 0 if request.thinking == "disabled" else request.thinking
        config["thinkingConfig"] = {"thinkingBudget": budget}
    elif request.effort:
        level = "XHIGH" if request.effort in ("xhigh", "max") else request.effort.upper()
        is_too_high = level == "XHIGH" and not request.model.takes_xhigh
        config["thinkingConfig"] = {"thinkingLevel": "HIGH" if is_too_high else level}
    if request.cache_name is None:
        return {**prompt_of(request), "generationConfig": config}
    position, blocks = request.cached_until
    (speaker, parts), *later = _turns(request.entries[position:], request)
    contents = _contents([(speaker, parts[blocks:]), *later])
    return {"cachedContent": request.cache_name, "contents": contents, "generationConfig": config}


def function_name(tool: str) -> str:
    """Gemini's names cannot begin with a digit or a hyphen."""
    return f"_{tool}" if tool[:1] in tuple("-0123456789") else tool


def _fixed(request: Request) -> Json:
    head, fixed = request.head, Json()
    if system := (*head.prefix.system, *request.system):
        fixed["systemInstruction"] = {"parts": [{"text": text} for text in system]}
    if "gemini" not in head.rendered:
        head.rendered["gemini"] = [
            {"name": function_name(tool.name), "parametersJsonSchema": tool.input_schema}
            | ({"description": tool.description} if tool.description else {})
            for tool in without_deferral(head)
        ]
    if declarations := head.rendered["gemini"]:
        fixed["tools"] = [{"functionDeclarations": declarations}]
    return fixed


def _turns(entries: Iterable[Entry], request: Request) -> Iterator[tuple[str, list[Json]]]:
    for entry in entries:
        speaker = "results" if entry.call else "model" if entry.kind == "reply" else "user"
        yield speaker, _parts(entry, request)


def _contents(turns: Iterable[tuple[str, list[Json]]]) -> list[Json]:
    """The results of one round share a content, which holds nothing else."""
    contents: list[Json] = []
    last = ""
    for speaker, parts in turns:
        if speaker == last:
            contents[-1]["parts"] += parts
        elif parts:
            last = speaker
            contents.append({"role": "model" if last == "model" else "user", "parts": list(parts)})
    return contents


def _parts(entry: Entry, request: Request) -> list[Json]:
    render = _result if entry.call else _reply if entry.kind == "reply" else _message
    if entry.memo("plain", is_plain):
        return entry.memo("gemini", lambda entry: render(entry, request))
    return render(entry, request)


def _message(entry: Entry, request: Request) -> list[Json]:
    return [_part(block, request) for block in entry.blocks]


def _result(entry: Entry, request: Request) -> list[Json]:
    assert entry.call
    parts = _message(entry, request)
    text = "\n".join(part["text"] for part in parts if "text" in part)
    response: Json = {"id": entry.call.id, "name": function_name(entry.call.name)}
    response["response"] = {"error" if entry.is_error else "output": text}
    if media := [part for part in parts if "text" not in part]:
        response["parts"] = media
    return [{"functionResponse": response}]


def _reply(entry: Entry, request: Request) -> list[Json]:
    """A signature is stored as a thinking block, ahead of the part that it came on."""
    parts: list[Json] = []
    signed: Json = {}
    for block in entry.blocks:
        if not isinstance(block, Thinking):
            parts.append(_part(block, request) | signed)
            signed = {}
        elif entry.provider == "gemini":
            signed = {"thoughtSignature": block.signature}
    if signed:
        parts.append({"text": "", **signed})
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call.setdefault("thoughtSignature", UNSIGNED)
    return parts


def _part(block: Block, request: Request) -> Json:
    match block:
        case Text():
            return {"text": block.text}
        case ToolCall():
            name = function_name(block.name)
            return {"functionCall": {"id": block.id, "name": name, "args": block.input}}
        case Media():
            media_type, data = request.encode(block)
            return {"inlineData": {"mimeType": media_type, "data": data}}
        case ToolReference():
            return {"text": described_for_call_tool(request.head.tools[block.name])}
    raise AssertionError(block)
