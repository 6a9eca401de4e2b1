"""A reply, put together from the chunks of a chat completion. Servers differ in their details."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from warmfront.shared.records.messages import Block, Text, Thinking, ToolCall
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.records.usage import Tokens
from warmfront.shared.text import well_formed
from warmfront.workers.providers.base import Completion, Listener, ProviderFault, Request, TextKind
from warmfront.workers.providers.openai import wire
from warmfront.workers.providers.openai.compatible.request import estimated_prompt
from warmfront.workers.providers.openai.compatible.think_tags import ThinkTags
from warmfront.workers.providers.openai.faults import stream_fault
from warmfront.workers.providers.openai.wire import Json

_STOPS: dict[str, StopReason] = {
    "length": "max_tokens",
    "model_length": "window",
    "content_filter": "refused",
}
_BROKEN = ("error", "abort", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_SIGNATURES = "extra_content"
"""Where Gemini puts them, on a message or on a call."""


@dataclass
class _Call:
    index: Any
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    fields: Json = field(default_factory=dict)


class Assembly:
    has_ended = False
    """Usage may follow any chunk, so only the end of the stream is the end."""

    def __init__(self, listener: Listener, request: Request, who: str) -> None:
        self._listener, self._request, self._who = listener, request, who
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._fields: Json = {}
        self._usage: Json = {}
        self._id = self._finish = self._reasoning_field = ""
        self._chars, self._has_begun = 0, False
        self._tags = ThinkTags()

    def add(self, chunk: Json) -> None:
        self._usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        error = chunk.get("error") or choice.get("error")
        # OpenRouter may follow a reply that met its limit with an error that says so.
        if not self._finish and (error or choice.get("finish_reason") in _BROKEN):
            said = error or choice["finish_reason"]
            raise stream_fault(self._who, said, billed=self._has_begun)
        if choice and not self._has_begun:
            self._has_begun, self._id = True, str(chunk.get("id") or "")
            self._listener.began(None)
        self._add_delta(choice.get("delta") or choice.get("message") or {})
        self._finish = self._finish or choice.get("finish_reason") or ""

    def _add_delta(self, delta: Json) -> None:
        content = delta.get("content") or ""
        parts: list[Json] = content if isinstance(content, list) else [{"text": content}]
        for part in parts:
            if text := part.get("text"):
                self._add_content(self._tags.split(text))
            for thought in part.get("thinking") or ():
                self._listener.text(self._heard(self._reasoning, thought["text"]), "thinking")
        # vLLM may send the same text under both names.
        if name := next((name for name in _REASONING_FIELDS if delta.get(name)), None):
            self._reasoning_field = name
            self._listener.text(self._heard(self._reasoning, delta[name]), "thinking")
        if delta.get("refusal"):
            self._heard(self._refusal, delta["refusal"])
        if delta.get(_SIGNATURES):
            self._fields[_SIGNATURES] = delta[_SIGNATURES]
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._fields.setdefault("reasoning_details", []), detail)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _add_content(self, pieces: Iterable[tuple[str, TextKind]]) -> None:
        for piece, kind in pieces:
            if kind == "thinking":
                self._reasoning_field = self._reasoning_field or "content"
            kept = self._reasoning if kind == "thinking" else self._text
            self._listener.text(self._heard(kept, piece), kind)

    def _add_call(self, piece: Json) -> None:
        """Some servers give every call one index, or none, and some repeat a call's id."""
        function, index, id = piece.get("function") or {}, piece.get("index"), piece.get("id")
        call = next((call for call in reversed(self._calls) if call.index == index), None)
        name, arguments = function.get("name"), function.get("arguments") or ""
        has_new_id = call and id and id != call.id
        if call is None or (name and call.name and (has_new_id or (not id and index is None))):
            self._calls.append(call := _Call(index))
        call.id, call.name = call.id or id or "", call.name or name or ""
        self._heard(
            call.arguments, arguments if isinstance(arguments, str) else json.dumps(arguments)
        )
        if piece.get(_SIGNATURES):
            call.fields[_SIGNATURES] = piece[_SIGNATURES]

    def _heard(self, pieces: list[str], piece: str) -> str:
        pieces.append(piece)
        self._chars += len(piece)
        self._listener.received(len(piece))
        return piece

    def completion(self) -> Completion:
        if not self._finish:
            raise ProviderFault("transient", "The stream ended early.", billed=True)
        self._add_content(self._tags.rest())
        tokens, calls = self._tokens(), self._calls
        stop = "refused" if self._refusal else _STOPS.get(self._finish, "end")
        if stop == "max_tokens" and tokens.prompt + tokens.output >= self._request.model.window:
            stop = "window"
        if stop != "end":
            calls = calls[:-1]  # It may have been cut short, and half a call must not run.
        text = well_formed("".join(self._text))
        blocks: list[Block] = [Text(text)] if text.strip() else []
        try:
            blocks += [wire.tool_call(c.id, c.name, "".join(c.arguments)) for c in calls]
        except (ValueError, RecursionError):
            blocks, stop = [], "refused" if stop == "refused" else "malformed"
        if stop == "end" and blocks and isinstance(blocks[-1], ToolCall):
            stop = "tool_use"
        if blocks and (self._reasoning or self._fields or any(call.fields for call in calls)):
            blocks.insert(0, self._thinking(calls))
        said, extra = well_formed("".join(self._refusal)), self._surcharge(tokens)
        return Completion(tuple(blocks), stop, tokens, self._id, detail=said, surcharge=extra)

    def _thinking(self, calls: list[_Call]) -> Thinking:
        name = "" if "reasoning_details" in self._fields else self._reasoning_field
        kept = {"text": name, "fields": self._fields, "calls": [call.fields for call in calls]}
        return Thinking(well_formed("".join(self._reasoning)), json.dumps(kept))

    def _tokens(self) -> Tokens:
        usage, request = self._usage, self._request
        estimate = min(request.max_tokens, self._chars)
        if not usage.get("prompt_tokens"):
            output = usage.get("completion_tokens") or estimate
            return Tokens(uncached=estimated_prompt(request), output=int(output))
        prompt = int(usage["prompt_tokens"])
        # Gemini and Grok count reasoning only in the total.
        output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
        read = usage.get("prompt_cache_hit_tokens", usage.get("cached_tokens"))
        details = {"cached_tokens": read} | (usage.get("prompt_tokens_details") or {})
        return wire.tokens_of(
            prompt, int(output or estimate), details, request.markers.longest == "1h"
        )

    def _surcharge(self, tokens: Tokens) -> float:
        """OpenRouter states its charge, which depends on the provider that it chose."""
        cost, listed = self._usage.get("cost"), self._request.model.usd(tokens)
        if isinstance(cost, int | float) and math.isfinite(cost) and listed:
            return max(0.0, round(cost / listed - 1, 6))
        return 0.0


def _add_detail(details: list[Json], piece: Json) -> None:
    """A signature is valid only on the whole of the text that it came after."""
    last = details[-1] if details else {}
    name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    if name and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        whole = (last.get(name) or "") + (piece.get(name) or "")
        last |= {key: value for key, value in piece.items() if value} | {name: whole}
    else:
        details.append(dict(piece))
