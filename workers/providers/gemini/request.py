"""A request in the form of Gemini's generateContent."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic.alias_generators import to_camel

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
from warmfront.workers.providers.base import Request, blocks_for, is_plain
from warmfront.workers.providers.deferral import described_for_call_tool, without_deferral

Json = dict[str, Any]

UNSIGNED = "skip_thought_signature_validator"
"""Stands in on a call that another model made, or whose thinking has been dropped."""
_SERVER_TOOLS = {
    "web_search": "googleSearch",
    "web_fetch": "urlContext",
    "code_execution": "codeExecution",
}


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


def body_of(request: Request, *, on_vertex: bool = False) -> Json:
    body: Json = {"generationConfig": _generation_config(request)}
    if request.tier == "flex":
        body["serviceTier"] = "flex"
    if request.cache_name is None:
        body |= prompt_of(request)
        if config := _tool_config(request, on_vertex):
            body["toolConfig"] = config
    else:
        position, blocks = request.cached_until
        (speaker, parts), *later = _turns(request.entries[position:], request)
        contents = _contents([(speaker, parts[blocks:]), *later])
        body |= {"cachedContent": request.cache_name, "contents": contents}
    return request.settings.merged(body)


def _generation_config(request: Request) -> Json:
    settings = request.settings
    config: Json = {"maxOutputTokens": request.max_tokens}
    config |= {to_camel(name): value for name, value in settings.sampling.items()}
    if settings.stop_sequences:
        config["stopSequences"] = list(settings.stop_sequences)
    if request.output_schema is not None:
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = request.output_schema
    thinking: Json = {} if request.thinking in (None, "disabled") else {"includeThoughts": True}
    # The API takes a budget or a level, never both.
    if isinstance(request.thinking, int) or request.thinking == "disabled":
        thinking["thinkingBudget"] = 0 if request.thinking == "disabled" else request.thinking
    elif request.effort:
        level = "XHIGH" if request.effort in ("xhigh", "max") else request.effort.upper()
        is_too_high = level == "XHIGH" and not request.model.takes_xhigh
        thinking["thinkingLevel"] = "HIGH" if is_too_high else level
    return config | ({"thinkingConfig": thinking} if thinking else {})


def _tool_config(request: Request, on_vertex: bool) -> Json:
    settings, config = request.settings, Json()
    if request.server_tools and not on_vertex:
        config["includeServerSideToolInvocations"] = True
    if settings.tool_choice != "auto" and request.head.prefix.tools:
        calling: Json = {"mode": "ANY" if settings.forces_tool else "NONE"}
        if settings.forced_tool:
            calling["allowedFunctionNames"] = [function_name(settings.forced_tool)]
        config["functionCallingConfig"] = calling
    return config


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
    tools: list[Json] = [{_SERVER_TOOLS[tool.name]: {}} for tool in request.server_tools]
    if declarations := head.rendered["gemini"]:
        tools.append({"functionDeclarations": declarations})
    return fixed | ({"tools": tools} if tools else {})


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
    for block in blocks_for("gemini", entry):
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
        case Native():
            return dict(json.loads(block.json))
        case ToolCall():
            name = function_name(block.name)
            return {"functionCall": {"id": block.id, "name": name, "args": block.input}}
        case Media():
            media_type, data = request.encode(block)
            return {"inlineData": {"mimeType": media_type, "data": data}}
        case ToolReference():
            return {"text": described_for_call_tool(request.head.tools[block.name])}
    raise AssertionError(block)
