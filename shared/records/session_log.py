"""The events of a session's append-only log. Part of the stored format.

An event's id is its position in the log. Fields may be added, with defaults; any other change
needs a new `store.FORMAT` and a migration.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest
from typing import Literal

import msgspec
from msgspec import Struct

from warmfront.shared.definitions.policies import TTL_SECONDS, Ttl
from warmfront.shared.definitions.tools import Retention, ToolKind, Trust
from warmfront.shared.errors import Failure
from warmfront.shared.records.messages import Block, Citation, Media, Text
from warmfront.shared.records.usage import Tokens

StopReason = Literal["end", "tool_use", "max_tokens", "paused", "refused", "window", "malformed"]
NoteKind = Literal["summary", "history", "rehydration", "objective", "custom"]


class _Stored(Struct, frozen=True, omit_defaults=True):
    pass


class Replace(_Stored, frozen=True, tag="replace"):
    """Show other blocks in place of an entry's."""

    id: int
    blocks: tuple[Block, ...]


class DropThinking(_Stored, frozen=True, tag="drop_thinking"):
    ids: tuple[int, ...]


class Hide(_Stored, frozen=True, tag="hide"):
    ids: tuple[int, ...]


class Note(_Stored, frozen=True, tag="note"):
    """Show new text after the entry `after`. It takes the id of the event that holds it."""

    after: int
    text: str
    kind: NoteKind = "custom"


Edit = Replace | DropThinking | Hide | Note


class Fingerprint(_Stored, frozen=True):
    """SHA-256 digests of a request's parts, and the settings that the cache depends on."""

    prefix: str
    """Also the blob that holds the tools and the shared system text."""
    private_system: str
    messages: str
    entries: int
    thinking: str = ""
    effort: str = ""
    marked: bool = False
    settings: dict[str, str] = {}
    """The others that are set, such as the tool choice and the schema, by name."""


class Call(_Stored, frozen=True):
    """What is known of the call that produced a reply."""

    at: float
    model: str
    provider: str
    tokens: Tokens
    """Of the prompt as it was sent, without the passes that server tools added."""
    cached_tokens: int
    """How much of the prompt the call left in the cache."""
    ttl: Ttl
    fingerprint: Fingerprint
    message_id: str = ""
    cache_seconds: int = 0
    """What `ttl` meant on its model. Format 1 did not store it."""
    overhead: int = 0
    """The most of the prompt that the provider added for a schema and its own tools."""
    container: str = ""

    @property
    def warm_until(self) -> float:
        return self.at + (self.cache_seconds or TTL_SECONDS[self.ttl])


class Pinned(_Stored, frozen=True, tag="pinned"):
    """The system prompt and the tools, from here on."""

    prefix: str
    base: str
    """The digest of the prefix without its padding."""
    agent: str
    system: tuple[str, ...] = ()
    """This session's own system text, after the shared prefix. It is made of the rest."""
    role: str = ""
    appended: str = ""
    allowed_tools: tuple[str, ...] | None = None


class Asked(_Stored, frozen=True, tag="asked"):
    run: str
    at: float
    text: str
    attempt: int = 0
    shared: tuple[str, ...] = ()
    cuts: tuple[int, ...] = ()
    preamble: tuple[Text, ...] = ()
    skills: tuple[Text, ...] = ()
    """All that are active. The view shows those that it does not hold already."""
    media: tuple[Media, ...] = ()
    channel: str | None = None
    trust: Trust = "user"
    told_time: bool = False
    screened: tuple[str, ...] = ()
    """The message hooks that an imported history has passed."""
    documents: tuple[tuple[Media, ...], ...] = ()
    version: int = 0

    def opening(self, text_of: Callable[[str], str]) -> list[tuple[Text | Media, ...]]:
        """Each shared text, with its documents."""
        parts = zip_longest(self.shared, self.documents, fillvalue=())
        return [(Text(text_of(str(ref))), *documents) for ref, documents in parts]


class Resumed(_Stored, frozen=True, tag="resumed"):
    """The run is tried again, with its counts of steps and corrections at zero."""

    attempt: int


class Nudged(_Stored, frozen=True, tag="nudged"):
    """Warmfront's own words, in the user's turn."""

    reason: Literal["continue", "correct", "retry", "repeat"]
    text: str


class Objection(_Stored, frozen=True):
    """A hook's."""

    kind: Literal["block", "retry"]
    hook: str
    reason: str
    failed: bool = False
    """Whether the hook raised, and so gave no verdict."""

    def failure(self, on: str) -> Failure:
        return Failure("blocked", self.reason, {"hook": self.hook, "on": on, "failed": self.failed})


class Replied(_Stored, frozen=True, tag="replied"):
    blocks: tuple[Block, ...]
    stop: StopReason
    call: Call
    objection: Objection | None = None
    restarts: bool = False
    """Whether it holds the whole answer, though it goes on from a reply that was cut off."""
    citations: tuple[Citation, ...] = ()


class ImportedReply(_Stored, frozen=True, tag="imported_reply"):
    """A reply from a conversation that began elsewhere, so no call of ours made it."""

    blocks: tuple[Block, ...]


class Submitted(_Stored, frozen=True, tag="submitted"):
    """The next call has gone into a batch. The prompt is the same with or without this."""

    custom_id: str
    at: float
    model: str


class Interrupted(_Stored, frozen=True, tag="interrupted"):
    """What had been streamed of a reply when it was stopped. The store's Lua writes it."""

    text: str


class Rejected(_Stored, frozen=True, tag="rejected"):
    """The provider would not take the turn's prompt."""


class Withdrawn(_Stored, frozen=True, tag="withdrawn"):
    """The last turn was refused, so the prompt goes back to what it was before that."""


class ToolsStarted(_Stored, frozen=True, tag="tools_started"):
    call_ids: tuple[str, ...]


class ToolEnded(_Stored, frozen=True, tag="tool_ended"):
    call_id: str
    blocks: tuple[Block, ...]
    """As first shown."""
    whole: str | None = None
    """All of the text, where `blocks` hold something else."""
    is_error: bool = False
    kind: ToolKind = "other"
    retention: Retention = "standard"
    guide_for: str | None = None
    """The tool whose instructions this result carries."""
    source: str | None = None
    """The MCP server that answered."""
    repeats: bool = False
    """Whether `blocks` only point to an earlier result that says the same."""
    at: float = 0.0


class Edited(_Stored, frozen=True, tag="edited"):
    layer: str
    reason: str
    edits: tuple[Edit, ...]
    freed_tokens: int = 0
    usd: float = 0.0


class LayerTried(_Stored, frozen=True, tag="layer_tried"):
    """A layer failed, or worked again after failing. Its circuit breaker is folded from these."""

    layer: str
    at: float
    error: str | None = None


LogEvent = (
    Pinned
    | Asked
    | Resumed
    | Nudged
    | Replied
    | ImportedReply
    | Submitted
    | Interrupted
    | Rejected
    | Withdrawn
    | ToolsStarted
    | ToolEnded
    | Edited
    | LayerTried
)
decode_event = msgspec.msgpack.Decoder(LogEvent).decode
