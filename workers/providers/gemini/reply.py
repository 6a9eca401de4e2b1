"""A reply, put together from the chunks of Gemini's stream."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import structs

from warmfront.shared.records.messages import Block, Text, Thinking, ToolCall
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.records.usage import Tokens
from warmfront.shared.text import well_formed
from warmfront.workers.providers.base import (
    Completion,
    Listener,
    ProviderFault,
    is_legal_name,
    storable,
)
from warmfront.workers.providers.gemini.native import Grounding, native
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
        self._first_prompt = 0
        self._grounding = Grounding()
        self._has_text = self._after_server = False

    def add(self, chunk: Json) -> None:
        usage = chunk.get("usageMetadata") or {}
        if "totalTokenCount" in usage and any(
            "finishReason" in c for c in chunk.get("candidates") or ()
        ):
            # Earlier counts were of one pass, and the last chunk leaves its zeros out.
            self._usage.pop("candidatesTokenCount", None)
        self._usage |= usage
        if self._id is None:
            self._id = chunk.get("responseId") or ""
            self._first_prompt = self._usage.get("promptTokenCount") or 0
            prompt = tokens_in(self._usage)
            self._listener.began(prompt if prompt.prompt else None)
        if blocked := (chunk.get("promptFeedback") or {}).get("blockReason"):
            self._stop, self._detail = "refused", f"The prompt was blocked: {blocked}"
        for candidate in chunk.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add_part(part)
            self._grounding.add(candidate.get("groundingMetadata") or {})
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
        if "text" not in part and part.keys() - {"thought", "thoughtSignature"}:
            self._parts.append({"native": native(part)})
            self._grounding.add_part(part, self._listener)
            self._after_server = self._has_text
            return
        # A text arrives in pieces, any one of which may carry the signature of the whole.
        last, signature = self._parts[-1] if self._parts else {}, part.get("thoughtSignature")
        if "pieces" not in last or (signature and "thoughtSignature" in last):
            self._parts.append({"pieces": []})
        if signature:
            self._parts[-1]["thoughtSignature"] = signature
        if part.get("text") and not part.get("thought"):
            self._parts[-1]["pieces"].append(part["text"])
            self._listener.text("\n" * self._after_server + part["text"])
            self._has_text, self._after_server = True, False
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
        tokens = structs.replace(tokens_in(self._usage), searches=self._grounding.searches or None)
        read, sent = min(tokens.read, self._first_prompt), self._first_prompt
        is_served = self._grounding.is_used or "toolUsePromptTokenCount" in self._usage
        return Completion(
            blocks,
            stop,
            tokens,
            self._id or "",
            detail=detail,
            citations=self._grounding.citations if blocks else (),
            first_pass=Tokens(sent - read, read) if is_served and sent else None,
            tier="flex" if self._usage.get("serviceTier") == "flex" else "standard",
        )

    def _blocks(self) -> Iterator[Block]:
        for part in self._parts:
            call, text = part.get("functionCall"), "".join(part.get("pieces", ()))
            name = self._tool_name(call) if call is not None else ""
            # A signature is good only on its own part: not on the next, nor on a renamed call.
            is_kept = (
                is_legal_name(name) if call is not None else text.strip() or part is self._parts[-1]
            )
            if part.get("thoughtSignature") and is_kept:
                yield Thinking("", part["thoughtSignature"])
            if call is not None:
                yield ToolCall(call.get("id") or "", name, storable(call.get("args") or {}))
            elif "native" in part:
                yield part["native"]
            elif text.strip():
                yield Text(well_formed(text))

    def _tool_name(self, call: Json) -> str:
        name = well_formed(call.get("name") or "")
        was_changed = name not in self._tools and function_name(name[1:]) == name
        return name[1:] if was_changed else name
