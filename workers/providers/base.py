"""What the loop asks of a provider, in no provider's format."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from warmfront.shared.catalogue.models import Model, ServiceTier
from warmfront.shared.definitions.model_settings import NO_SETTINGS, ModelSettings
from warmfront.shared.definitions.server_tools import ServerTool
from warmfront.shared.limits import INPUT_DEPTH
from warmfront.shared.records.messages import (
    Block,
    Citation,
    Media,
    Text,
    ToolCall,
    ToolReference,
    is_native,
    portable,
)
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.records.usage import Tokens
from warmfront.shared.text import digest, shorten, tagged, well_formed
from warmfront.workers.cache.policy.breakpoints import Markers, Place
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.providers.media import Encoded, encoder_for

FAULT_CHARS = 600
FLEX_SECONDS = 900
SCHEMA_TOKENS = 500
SERVER_TOOL_TOKENS = 3_000
_LEGAL = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True)
class Request:
    model: Model
    head: Head
    entries: Sequence[Entry]
    max_tokens: int
    """0 makes it a ping."""
    load_blob: Callable[[str], bytes] = dict[str, bytes]().__getitem__
    """For attachments."""
    system: tuple[str, ...] = ()
    """Follows the head's own system text."""
    markers: Markers = field(default_factory=Markers)
    thinking: str | int | None = None
    effort: str | None = None
    previous_message_id: str | None = None
    cache_name: str | None = None
    """An explicit cache that holds the system text, the tools and all before `cached_until`."""
    cached_until: Place = (0, 0)
    settings: ModelSettings = NO_SETTINGS
    """As they hold for this call. The model takes all that are set."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """`settings.extra_headers`, with the worker's secrets filled in."""
    output_schema: dict[str, Any] | None = None
    """To enforce. It is as `Provider.enforceable` returned it, and the prompt states it too."""
    corrects_json: bool = False
    """Whether it asks again for an answer that did not fit its type, and so needs no tool."""
    server_tools: Sequence[ServerTool] = ()
    container: str = ""
    """The provider's sandbox in which the session's code last ran."""
    tier: ServiceTier = "standard"
    """Flex may keep it waiting for `FLEX_SECONDS`, and sheds it as an overload or a rate limit."""

    @cached_property
    def encode(self) -> Callable[[Media], Encoded]:
        return encoder_for(self.entries, self.model.media, self.load_blob)

    @cached_property
    def cache_settings(self) -> dict[str, str]:
        """Those that spoil the cache when they change, or may. Sampling and stops do not."""
        settings = self.settings
        stated = {
            "tool_choice": settings.tool_choice != "auto" and settings.tool_choice,
            "parallel_tool_calls": not settings.parallel_tool_calls,
            "citations": settings.citations,
            "extra_headers": settings.extra_headers,
            "extra_body": settings.extra_body,
            "output": self.output_schema,
            "server_tools": [tool.model_dump() for tool in self.server_tools],
        }
        return {name: digest(as_json(value))[:16] for name, value in stated.items() if value}

    @cached_property
    def overhead(self) -> int:
        """The most tokens that the provider adds to the prompt for the schema and server tools."""
        schema = len(as_json(self.output_schema)) + SCHEMA_TOKENS if self.output_schema else 0
        return schema + SERVER_TOOL_TOKENS * len(self.server_tools)


@dataclass(frozen=True)
class Completion:
    blocks: tuple[Block, ...]
    stop: StopReason
    tokens: Tokens
    message_id: str = ""
    miss_reason: str | None = None
    """The provider's own diagnosis of a cache miss."""
    detail: str = ""
    """What it said of a refusal."""
    billed: bool = True
    surcharge: float = 0
    """The share that the provider adds to the catalogue's prices for this call."""
    citations: tuple[Citation, ...] = ()
    first_pass: Tokens | None = None
    """The prompt as it was sent, where server tools made the model read it more than once."""
    container: str = ""
    tier: ServiceTier = "standard"
    """As the provider reports it, which is what it bills."""


FaultKind = Literal[
    "transient",
    "overloaded",
    "rate_limit",
    "credentials",
    "quota",
    "too_long",
    "stale_thinking",
    "attachment",
    "cache_gone",
    "invalid",
]


class ProviderFault(Exception):
    """A call that gave no whole reply. `billed` if the provider may have charged for it."""

    def __init__(
        self, kind: FaultKind, message: str, *, billed: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(shorten(well_formed(message), FAULT_CHARS))
        self.kind = kind
        self.billed = billed
        self.retry_after = retry_after
        self.endpoint = ""
        """The account and the model that it came from."""

    @property
    def passes(self) -> bool:
        return self.kind in ("transient", "overloaded", "rate_limit")


TextKind = Literal["text", "thinking"]


class Listener(Protocol):
    """Follows one call, on the thread that makes it."""

    def opened(self, abort: Callable[[], None], headers: Mapping[str, str]) -> None:
        """The response has headers. `abort` ends it from another thread."""

    def began(self, prompt: Tokens | None, surcharge: float = 0) -> None:
        """The response has begun, so what it wrote to the cache can be read."""

    def text(self, delta: str, kind: TextKind = "text") -> None: ...

    def received(self, chars: int) -> None:
        """More of the reply has come: text, thinking or arguments."""

    def served(self, *, calls: int = 0, result_chars: int = 0) -> None:
        """The model has called server tools, or one has answered."""


class Api(Protocol):
    """A provider's SDK. It never retries, and raises only `ProviderFault`."""

    def send(self, request: Request, listener: Listener) -> Completion: ...

    def count_tokens(self, request: Request) -> int: ...

    def close(self) -> None: ...


def is_plain(entry: Entry) -> bool:
    """Attachments and references are not kept rendered: they are large, or vary by model."""
    return not any(isinstance(block, Media | ToolReference) for block in entry.blocks)


def blocks_for(provider: str, entry: Entry) -> tuple[Block, ...]:
    """What only another provider understands becomes text."""
    if entry.provider == provider or not any(map(is_native, entry.blocks)):
        return entry.blocks
    return portable(entry.blocks) or (Text("[...]"),)


def as_json(value: Any) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def server_result(said: str) -> str:
    """The text of a server tool's result, which must not pass for the model's own words."""
    return tagged("server_tool_result", well_formed(said))


def is_legal_name(name: str) -> bool:
    return _LEGAL.fullmatch(name) is not None


def with_legal_calls(blocks: Iterable[Block], earlier: Iterable[Entry]) -> tuple[Block, ...]:
    """A call's name and id stay in the history, so every provider must take them."""
    legal = list(blocks)
    if any(isinstance(block, ToolCall) for block in legal):
        ids = {call.id for entry in earlier for call in entry.calls}
        for n, call in enumerate(legal):
            if isinstance(call, ToolCall):
                is_usable = call.id not in ids and is_legal_name(call.id)
                name = call.name
                if not is_legal_name(name):
                    name = f"invalid_{re.sub(r'[^a-zA-Z0-9_-]+', '_', name)}"[:60]
                legal[n] = call = ToolCall(
                    call.id if is_usable else uuid.uuid4().hex, name, call.input
                )
                ids.add(call.id)
    return tuple(legal)


def storable(arguments: Any) -> dict[str, Any]:
    """A model's tool arguments, in a form that the log can hold. Raises `ValueError` if none."""

    def clean(value: Any, depth: int) -> Any:
        if depth > INPUT_DEPTH:
            raise ValueError("nested too deeply")
        if isinstance(value, dict):
            return {well_formed(name): clean(item, depth + 1) for name, item in value.items()}
        if isinstance(value, list):
            return [clean(item, depth + 1) for item in value]
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            return str(value)
        return well_formed(value) if isinstance(value, str) else value

    if not isinstance(arguments, dict):
        raise ValueError("not an object")
    cleaned: dict[str, Any] = clean(arguments, 0)
    return cleaned
