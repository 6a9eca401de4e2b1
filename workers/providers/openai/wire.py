"""What the Responses API and Chat Completions have in common."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import httpx2
import msgspec

from warmfront.shared.records.messages import Block, Media, Text, ToolCall, ToolReference
from warmfront.shared.records.usage import Tokens
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import Completion, ProviderFault, Request, storable
from warmfront.workers.providers.deferral import described_for_call_tool, without_deferral
from warmfront.workers.providers.tool_schema import adapted

Json = dict[str, Any]

EVENT_BYTES = 64_000_000
"""The last event of a response repeats its output and the request's tools."""
ERROR = "Error: "
"""Neither protocol has a flag for a tool's failure."""
SCHEMA_NAME = "result"


def key_in(environment: Mapping[str, str], variable: str) -> str:
    key = environment.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        said = f"{variable} is not a key" if key else f"Set {variable}"
        raise ProviderFault("credentials", f"{said} in the worker's environment.")
    return key


def functions(request: Request) -> list[Json]:
    head = request.head
    if "openai" not in head.rendered:
        head.rendered["openai"] = [
            {"name": tool.name, "parameters": {"properties": {}} | adapted(tool.input_schema)}
            | ({"description": tool.description} if tool.description else {})
            for tool in without_deferral(head)
        ]
    rendered: Any = head.rendered["openai"]
    return list(rendered)


def effort_of(request: Request) -> str | None:
    """Neither protocol takes a budget of thinking tokens."""
    return "none" if request.thinking == "disabled" else request.effort


def shown(entry: Entry, request: Request) -> list[str | Media]:
    """The parts of a user's message or of a tool's result, one for each block."""

    def part(block: Block) -> str | Media:
        if isinstance(block, ToolReference):
            return described_for_call_tool(request.head.tools[block.name])
        assert isinstance(block, Text | Media), block
        return block.text if isinstance(block, Text) else block

    parts = list(map(part, entry.blocks)) or [""]
    if entry.is_error:
        parts[:1] = [ERROR + parts[0]] if isinstance(parts[0], str) else [ERROR, parts[0]]
    return parts


def data_url(media: Media, request: Request) -> str:
    return "data:{};base64,{}".format(*request.encode(media))


def file_of(pdf: Media, request: Request) -> Json:
    name = (pdf.name or "document").removesuffix(".pdf")
    return {"filename": f"{name}.pdf", "file_data": data_url(pdf, request)}


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def tool_call(id: str | None, name: str | None, arguments: Any) -> ToolCall:
    """Raises `ValueError` or `RecursionError` for arguments that are no JSON object."""
    if isinstance(arguments, str):
        arguments = json.loads(arguments, strict=False) if arguments.strip() else None
    return ToolCall(id or "", name or "", storable({} if arguments is None else arguments))


def tokens_of(prompt: int, output: int, details: Json | None, request_is_long: bool) -> Tokens:
    """`prompt` includes what was read and written. Unsplit writes count at the dearer lifetime."""
    details = details or {}
    read, written = details.get("cached_tokens"), details.get("cache_write_tokens")
    if written:  # OpenRouter counts a Gemini cache that a call has made as read too.
        written = min(written, max(0, prompt - (read or 0)))
    split = details.get("cache_write_tokens_details") or {}
    long = split.get("ttl_12h_tokens", written if request_is_long else None)
    return Tokens(
        uncached=max(0, prompt - (read or 0) - (written or 0)),
        cache_read=read,
        cache_write_5m=None if written is None else written - (long or 0),
        cache_write_1h=long,
        output=output,
    )


class Assembly(Protocol):
    has_ended: bool

    def add(self, event: Json) -> None: ...

    def completion(self) -> Completion: ...


def read_stream(response: httpx2.Response, assembly: Assembly) -> Completion:
    try:
        # It is read to its end, so that the connection can be used again.
        for event in _events(response):
            if not assembly.has_ended:
                assembly.add(event)
    except httpx2.HTTPError:
        if not assembly.has_ended:
            raise
    return assembly.completion()


def _events(response: httpx2.Response) -> Iterator[Json]:
    # Raw events cost a fraction of the CPU of the SDK's typed ones.
    for event in httpx2.EventSource(response, EVENT_BYTES):
        if event.data.lstrip().startswith("{"):
            yield json.loads(event.data)
