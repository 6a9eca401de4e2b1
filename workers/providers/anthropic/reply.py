"""A reply, put together from the Messages API's events."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from warmfront.shared.catalogue.platforms import REGIONAL_SURCHARGE
from warmfront.shared.records.messages import Block, Text, Thinking, ToolCall
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.records.usage import Tokens
from warmfront.shared.text import well_formed
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.anthropic.native import citations_in, is_server_call, native
from warmfront.workers.providers.base import Completion, Listener, ProviderFault, as_json, storable

Json = dict[str, Any]

_STOPS: dict[str, StopReason] = {
    "tool_use": "tool_use",
    "max_tokens": "max_tokens",
    "pause_turn": "paused",
    "server_timeout": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "window",
    "schema_enforcement_failed": "malformed",
}
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def tokens_in(usage: Json) -> Tokens:
    split = usage.get("cache_creation") or {}
    written, long = usage.get("cache_creation_input_tokens"), split.get("ephemeral_1h_input_tokens")
    return Tokens(
        uncached=usage.get("input_tokens") or 0,
        cache_read=usage.get("cache_read_input_tokens"),
        cache_write_5m=None if written is None else written - (long or 0),
        cache_write_1h=long,
        output=usage.get("output_tokens") or 0,
        searches=(usage.get("server_tool_use") or {}).get("web_search_requests") or None,
    )


def surcharge_in(usage: Json) -> float:
    """A workspace may ask for inference in the US, with no word of it in the request."""
    return REGIONAL_SURCHARGE if usage.get("inference_geo") == "us" else 0


class Assembly:
    def __init__(self, listener: Listener, earlier: Sequence[Entry] = ()) -> None:
        self._listener, self._earlier = listener, earlier
        self._first_pass: Tokens | None = None
        self._has_text = self._is_served = self._after_server = False
        self._message: Json = {}
        self._blocks: dict[int, tuple[Json, dict[str, list[Any]]]] = {}
        self.has_ended = False

    @property
    def has_begun(self) -> bool:
        return bool(self._message)

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                piece = event["delta"][field]
                self._blocks[event["index"]][1].setdefault(field, []).append(piece)
                self._listener.received(0 if field == "signature" else len(piece))
                if field == "text":
                    self._listener.text(f"\n{piece}" if self._after_server else piece)
                    self._has_text, self._after_server = True, False
                elif field == "thinking":
                    self._listener.text(piece, "thinking")
            case "content_block_delta":
                self._add_other(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = (event["content_block"], {})
                self._note_server_tool(event["content_block"])
            case "message_start":
                self._message = event["message"]
                self._first_pass = tokens_in(usage := self._message["usage"])
                self._listener.began(self._first_pass, surcharge_in(usage))
            case "message_delta":
                counted = {k: n for k, n in (event.get("usage") or {}).items() if n is not None}
                self._message |= {**event["delta"], "usage": self._message["usage"] | counted}
            case "message_stop":
                self.has_ended = True

    def _add_other(self, index: int, delta: Json) -> None:
        """A citation, or text for the fields of a block that we do not know."""
        pieces = self._blocks[index][1] if index in self._blocks else {}
        if delta["type"] == "citations_delta":
            pieces.setdefault("citations", []).append(delta["citation"])
        for field, piece in delta.items():
            if field != "type" and isinstance(piece, str):
                pieces.setdefault(field, []).append(piece)

    def _note_server_tool(self, block: Json) -> None:
        if is_server_call(block):
            self._listener.served(calls=1)
        elif "tool_use_id" in block:
            self._listener.served(result_chars=len(as_json(block).encode()))
        else:
            return
        self._is_served, self._after_server = True, self._has_text

    @property
    def ran_code(self) -> bool:
        return any("code_execution" in start["type"] for start, _ in self._blocks.values())

    def completion(self) -> Completion:
        message = self._message
        if not self.has_ended or not message.get("stop_reason"):
            raise ProviderFault("transient", "The stream ended early.", billed=True)
        stop = _STOPS.get(message["stop_reason"], "end")
        parts = list(self._blocks.values())
        is_cut = stop in ("max_tokens", "window") and bool(parts)
        if is_cut and parts[-1][0]["type"] != "text" and "tool_use_id" not in parts[-1][0]:
            parts.pop()  # It was cut short: half a call must not run, nor half a thought return.
        try:
            content = [_whole(*part) for part in parts]
            blocks, citations = _blocks(content), citations_in(content, self._earlier)
        except (ValueError, RecursionError):
            blocks, citations, stop = (), (), "malformed"
        refusal = message.get("stop_details") or {}
        miss = (message.get("diagnostics") or {}).get("cache_miss_reason") or {}
        return Completion(
            blocks,
            stop,
            tokens_in(message["usage"]),
            message.get("id", ""),
            miss.get("type"),
            well_formed(refusal.get("explanation") or ""),
            billed=stop != "refused" or bool(parts) or refusal.get("category") in _BILLED_REFUSALS,
            surcharge=surcharge_in(message["usage"]),
            citations=citations,
            first_pass=self._first_pass if self._is_served else None,
            container=(message.get("container") or {}).get("id", ""),
        )


def _whole(start: Json, pieces: dict[str, list[Any]]) -> Json:
    """The block as it would have come unstreamed."""
    block = dict(start)
    for field, parts in pieces.items():
        if field == "citations":
            block[field] = [*(start.get(field) or ()), *parts]
        elif field != "partial_json":
            block[field] = (start.get(field) or "") + "".join(parts)
        elif sent := "".join(parts):
            block["input"] = json.loads(sent)
    for field in block.keys() & {"text", "thinking", "signature"}:
        block[field] = well_formed(block[field] or "")
    return block


def _blocks(content: Sequence[Json]) -> tuple[Block, ...]:
    blocks: list[Block] = []
    for block in content:
        match block["type"]:
            case "text":
                _add_text(blocks, block)
            case "thinking":
                blocks.append(Thinking(block.get("thinking", ""), block.get("signature", "")))
            case "redacted_thinking":
                blocks.append(Thinking("", block["data"], redacted=True))
            case "tool_use":
                arguments = storable(block["input"])
                blocks.append(ToolCall(block.get("id") or "", block.get("name") or "", arguments))
            case _:
                blocks.append(native(block))
    while blocks and isinstance(blocks[-1], Thinking):
        blocks.pop()  # A message that ends in thinking cannot be sent back.
    return tuple(blocks)


def _add_text(blocks: list[Block], block: Json) -> None:
    """Citations cut one text into many blocks. A blank one would be refused, so it joins on."""
    text, last = block.get("text", ""), blocks[-1] if blocks else None
    others = {name: part for name, part in block.items() if part and name not in ("type", "text")}
    if isinstance(last, Text) and last.extra and not text.strip():
        blocks[-1] = structs.replace(last, text=last.text + text)
    elif text.strip():
        continues = isinstance(last, Text) and bool(last.extra or others)
        blocks.append(Text(text, as_json(others) if others else "", continues))
