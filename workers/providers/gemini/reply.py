"""A reply, put together from the chunks of Gemini's stream."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from warmfront.shared.records.messages import Block, Text, Thinking, ToolCall
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.records.usage import Tokens
from warmfront.shared.text import well_formed
from warmfront.workers.providers.base import Completion, Listener, ProviderFault, storable
from warmfront.workers.providers.gemini.request import function_name

Json = dict[str, Any]

_STOPS: dict[str, StopReason] = {
    "STOP": "end",
    "MAX_TOKENS": "max_tokens",
    "CONTINUATION": "paused",
    "MALFORMED_FUNCTION_CALL": "malformed",
    "MALFORMED_RESPONSE": "malformed",
    "MISSING_THOUGHT_SIGNATURE": "malformed",
    "TOO_MANY_TOOL_CALLS": "malformed",
    "UNEXPECTED_TOOL_CALL": "malformed",
    "OTHER": "malformed",
}
"""Each of the many other reasons names a filter."""


def tokens_in(usage: Json) -> Tokens:
    def count(*names: str) -> int:
        return sum(usage.get(f"{name}TokenCount") or 0 for name in names)

    # A zero is left out, so a missing count of cached tokens is a miss.
    return Tokens(
        uncached=max(0, count("prompt", "toolUsePrompt") - count("cachedContent")),
        cache_read=count("cachedContent"),
        output=count("candidates", "thoughts"),
    )


class Assembly:
    def __init__(self, listener: Listener, tools: Collection[str]) -> None:
        self._listener = listener
        self._tools = tools
        self._parts: list[Json] = []
        self._usage: Json = {}
        self._id: str | None = None
        self._stop: StopReason | None = None
        self._detail = ""

    def add(self, chunk: Json) -> None:
        self._usage |= chunk.get("usageMetadata") or {}
        if self._id is None:
            self._id = chunk.get("responseId") or ""
            prompt = tokens_in(self._usage)
            self._listener.began(prompt if prompt.prompt else None)
        if blocked := (chunk.get("promptFeedback") or {}).get("blockReason"):
            self._stop, self._detail = "refused", f"The prompt was blocked: {blocked}"
        for candidate in chunk.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add_part(part)
            if reason := candidate.get("finishReason"):
                self._stop = _STOPS.get(reason, "refused")
                self._detail = f"{reason} {candidate.get('finishMessage') or ''}".strip()

    @property
    def has_ended(self) -> bool:
        return self._stop is not None

    def _add_part(self, part: Json) -> None:
        self._listener.received(len(str(part.get("functionCall") or part.get("text") or "")))
        if "functionCall" in part:
            self._parts.append(part)
            return
        # A text arrives in pieces, any one of which may carry the signature of the whole.
        last, signature = self._parts[-1] if self._parts else {}, part.get("thoughtSignature")
        if "pieces" not in last or (signature and "thoughtSignature" in last):
            self._parts.append({"pieces": []})
        if signature:
            self._parts[-1]["thoughtSignature"] = signature
        if part.get("text") and not part.get("thought"):
            self._parts[-1]["pieces"].append(part["text"])
            self._listener.text(part["text"])
        elif part.get("text"):
            self._listener.text(part["text"], "thinking")

    def completion(self) -> Completion:
        stop = self._stop
        if stop is None:
            raise ProviderFault("transient", "The stream ended early.", billed=True)
        try:
            blocks = () if stop == "malformed" else tuple(self._blocks())
        except (ValueError, RecursionError):
            blocks, stop = (), "malformed"
        if stop == "end" and any(isinstance(block, ToolCall) for block in blocks):
            stop = "tool_use"
        detail = well_formed(self._detail) if stop == "refused" else ""
        return Completion(blocks, stop, tokens_in(self._usage), self._id or "", detail=detail)

    def _blocks(self) -> Iterator[Block]:
        for part in self._parts:
            call, text = part.get("functionCall"), "".join(part.get("pieces", ()))
            # With no text left to carry it, a signature must not pass to the call that follows.
            if part.get("thoughtSignature") and (call or text.strip() or part is self._parts[-1]):
                yield Thinking("", part["thoughtSignature"])
            if call:
                arguments = storable(call.get("args") or {})
                yield ToolCall(call.get("id") or "", self._tool_name(call), arguments)
            elif text.strip():
                yield Text(well_formed(text))

    def _tool_name(self, call: Json) -> str:
        name = well_formed(call.get("name") or "")
        if not name:
            raise ValueError("no name")
        was_changed = name not in self._tools and function_name(name[1:]) == name
        return name[1:] if was_changed else name
