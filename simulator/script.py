"""What a script can answer with: a reply, tool calls or a fault."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from warmfront.simulator import tokens
from warmfront.simulator.request import Request


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return tokens.count(self.name + tokens.as_text(dict(self.arguments)))

    def __post_init__(self) -> None:
        # No wire can carry a lone surrogate.
        vars(self).update(name=_sendable(self.name), arguments=_sendable(self.arguments))


def _sendable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_sendable(name): _sendable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    is_text = isinstance(value, str)
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if is_text else value


@dataclass(frozen=True)
class ServerCall:
    """One use of `web_search`, `web_fetch` or `code_execution`, and what it brings back."""

    tool: str
    input: str
    """The query, the address or the code."""
    result: str = "A simulated result."
    url: str = "https://example.com/"
    title: str = "Example"

    @property
    def tokens(self) -> int:
        return tokens.count(self.tool + self.input)


@dataclass(frozen=True)
class Citation:
    """The source of a part of the reply's text: a search's `url`, or else a document's page."""

    text: str
    url: str = ""
    title: str = "Example"
    quote: str = ""
    document: int = 0
    page: int = 1


@dataclass(frozen=True)
class Reply:
    """One model turn. The two delays override the simulator's for this reply."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""
    stop_reason: str | None = None
    prefill_seconds: float | None = None
    decode_seconds: float | None = None
    server_calls: Sequence[ServerCall] = ()
    """They come before the text."""
    citations: Sequence[Citation] = ()
    blocks: Sequence[Mapping[str, Any]] = ()
    """Sent before the text as they are, as Claude's content blocks or Gemini's parts."""
    pieces: int = 4
    """How many deltas each block is streamed in."""

    @property
    def tokens(self) -> int:
        calls = sum(call.tokens for call in self.tool_calls)
        calls += sum(call.tokens for call in self.server_calls)
        return tokens.count(self.thinking) + tokens.count(self.text) + calls

    def stopped_at(self, sequences: Sequence[str]) -> Self:
        places = [self.text.find(sequence) for sequence in sequences if sequence in self.text]
        if not places:
            return self
        text = self.text[: min(places)]
        return replace(self, text=text, tool_calls=(), stop_reason="stop_sequence")

    def cut(self, limit: int, stop_reason: str = "max_tokens") -> Self:
        """As much as fits in `limit` tokens. A call that is cut short loses its arguments."""
        if self.tokens <= limit:
            return self
        thinking = self.thinking[: limit * tokens.CHARS_PER_TOKEN]
        limit -= tokens.count(thinking)
        text = self.text[: limit * tokens.CHARS_PER_TOKEN]
        limit -= tokens.count(text)
        calls = []
        for call in self.tool_calls:
            if limit > 0:
                calls.append(call if call.tokens <= limit else ToolCall(call.name))
            limit -= call.tokens
        return replace(
            self, thinking=thinking, text=text, tool_calls=calls, stop_reason=stop_reason
        )


FaultKind = Literal[
    "rate_limit",
    "overloaded",
    "server_error",
    "bad_key",
    "spend_limit",
    "daily_quota",
    "content_filter",
    "prompt_too_long",
    "bad_attachment",
    "mid_stream_error",
    "early_close",
    "stall",
    "disconnect",
]


@dataclass(frozen=True)
class Fault:
    """A failure in place of a reply. Make one with a class method."""

    kind: FaultKind
    seconds: float = 0.0

    @classmethod
    def rate_limit(cls, retry_after: float = 1.0) -> Self:
        return cls("rate_limit", retry_after)

    @classmethod
    def overloaded(cls) -> Self:
        return cls("overloaded")

    @classmethod
    def server_error(cls) -> Self:
        return cls("server_error")

    @classmethod
    def bad_key(cls) -> Self:
        return cls("bad_key")

    @classmethod
    def spend_limit(cls) -> Self:
        return cls("spend_limit")

    @classmethod
    def daily_quota(cls) -> Self:
        """Gemini's. From Claude it is a spending limit."""
        return cls("daily_quota")

    @classmethod
    def content_filter(cls) -> Self:
        """An invalid request, reported inside a stream."""
        return cls("content_filter")

    @classmethod
    def prompt_too_long(cls) -> Self:
        return cls("prompt_too_long")

    @classmethod
    def bad_attachment(cls) -> Self:
        return cls("bad_attachment")

    @classmethod
    def mid_stream_error(cls) -> Self:
        """An overload that is reported inside a stream, after status 200."""
        return cls("mid_stream_error")

    @classmethod
    def early_close(cls) -> Self:
        """The response ends cleanly, before the reply does."""
        return cls("early_close")

    @classmethod
    def stall(cls, seconds: float) -> Self:
        """Silence after the first events, and then a dropped connection."""
        return cls("stall", seconds)

    @classmethod
    def disconnect(cls) -> Self:
        """The connection drops after the first events."""
        return cls("disconnect")

    def interrupts(self, streaming: bool) -> bool:
        """Whether the model starts to answer, so that the call is billed."""
        if self.kind in ("mid_stream_error", "content_filter"):
            return streaming
        return self.kind in ("early_close", "stall", "disconnect")


Answer = Reply | Fault | ToolCall | list[ToolCall] | tuple[ToolCall, ...] | str
Script = Callable[[Request], Answer]


def normalise(answer: Answer) -> Reply | Fault:
    if isinstance(answer, Reply | Fault):
        return answer
    if isinstance(answer, str):
        return Reply(answer)
    if isinstance(answer, ToolCall):
        return Reply(tool_calls=[answer])
    if isinstance(answer, list | tuple) and all(isinstance(call, ToolCall) for call in answer):
        return Reply(tool_calls=answer)
    raise TypeError(f"Expected a Reply, str, ToolCall, list of ToolCall or Fault, not {answer!r}")
