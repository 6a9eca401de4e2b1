"""A reply, put together from the Messages API's events."""

from __future__ import annotations

import json
from typing import Any

from warmfront.shared.catalogue.platforms import REGIONAL_SURCHARGE
from warmfront.shared.records.messages import Block, Text, Thinking, ToolCall
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.records.usage import Tokens
from warmfront.shared.text import well_formed
from warmfront.workers.providers.base import Completion, Listener, ProviderFault, storable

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
    )


def surcharge_in(usage: Json) -> float:
    """A workspace may ask for inference in the US, with no word of it in the request."""
    return REGIONAL_SURCHARGE if usage.get("inference_geo") == "us" else 0


class Assembly:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._message: Json = {}
        self._blocks: dict[int, tuple[Json, dict[str, list[str]]]] = {}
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
                    self._listener.text(piece)
                elif field == "thinking":
                    self._listener.text(piece, "thinking")
            case "content_block_start":
                self._blocks[event["index"]] = (event["content_block"], {})
            case "message_start":
                self._message = event["message"]
                self._listener.began(
                    tokens_in(usage := self._message["usage"]), surcharge_in(usage)
                )
            case "message_delta":
                counted = {k: n for k, n in (event.get("usage") or {}).items() if n is not None}
                self._message |= {**event["delta"], "usage": self._message["usage"] | counted}
            case "message_stop":
                self.has_ended = True

    def completion(self) -> Completion:
        message = self._message
        if not self.has_ended or not message.get("stop_reason"):
            raise ProviderFault("transient", "The stream ended early.", billed=True)
        stop = _STOPS.get(message["stop_reason"], "end")
        parts = list(self._blocks.values())
        if stop in ("max_tokens", "window") and parts and parts[-1][0]["type"] != "text":
            parts.pop()  # It was cut short: half a call must not run, nor half a thought return.
        try:
            blocks = tuple(block for part in parts if (block := _block(*part)))
        except (ValueError, RecursionError):
            blocks, stop = (), "malformed"
        while blocks and isinstance(blocks[-1], Thinking):
            blocks = blocks[:-1]  # A message that ends in thinking cannot be sent back.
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
        )


def _block(start: Json, pieces: dict[str, list[str]]) -> Block | None:
    def whole(field: str) -> str:
        return well_formed((start.get(field) or "") + "".join(pieces.get(field, ())))

    match start["type"]:
        case "text":
            return Text(text) if (text := whole("text")).strip() else None
        case "thinking":
            return Thinking(whole("thinking"), whole("signature"))
        case "redacted_thinking":
            return Thinking("", start["data"], redacted=True)
        case "tool_use":
            sent = whole("partial_json")
            arguments = json.loads(sent) if sent else start["input"]
            return ToolCall(start.get("id") or "", start.get("name") or "", storable(arguments))
    return None
