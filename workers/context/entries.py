"""The pieces of a prompt, and what an edit does to a list of them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, TypeVar

import msgspec

from warmfront.shared.definitions.tools import Retention, ToolKind
from warmfront.shared.records.messages import (
    Block,
    Media,
    Native,
    Text,
    Thinking,
    ToolCall,
    block_text,
    is_native,
    text_of,
)
from warmfront.shared.records.session_log import DropThinking, Edit, Hide, Note, NoteKind, Replace
from warmfront.shared.text import estimate_tokens
from warmfront.workers.context.requests import Request

EntryKind = Literal["user", "nudge", "reply", "result"] | NoteKind
TOKENS_PER_CALL_ID = 8
T = TypeVar("T")
_TOKENS = attrgetter("tokens")


@dataclass(frozen=True, eq=False)
class Entry:
    """One user message, reply, tool result or note, as it is shown now."""

    id: int
    """The log event that it came from, which is also its reference for `recall`."""
    kind: EntryKind
    blocks: tuple[Block, ...]
    turn: int = 0
    """How many model calls the session had made before it."""
    edited: bool = False
    extra_tokens: int = 0
    """Reasoning that a signature stands for, or the definitions that references load."""

    cuts: tuple[int, ...] = ()
    """In a user message: how many of its blocks other sessions begin with."""
    request: Request | None = None
    """Of a user message."""
    provider: str = ""
    """Of a reply."""

    call: ToolCall | None = None
    """What a result answers. The fields below describe a result too."""
    is_error: bool = False
    unabridged: str = ""
    """All that the tool said, where `blocks` hold a preview or a pointer."""
    repeats: bool = False
    """Whether `blocks` point to an earlier result."""
    reads_back: bool = False
    """Whether it fetches again what had left the prompt, or had never entered it."""
    tool_kind: ToolKind = "other"
    source: str | None = None
    retention: Retention = "standard"
    guide_for: str | None = None

    _memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def memo(self, name: str, compute: Callable[[Entry], T]) -> T:
        """Entries never change, so what is derived from one is worked out once."""
        if name not in self._memo:
            self._memo[name] = compute(self)
        value: T = self._memo[name]
        return value

    @cached_property
    def text(self) -> str:
        return text_of(self.blocks)

    @property
    def whole(self) -> str:
        return self.unabridged or self.text

    @property
    def is_whole_result(self) -> bool:
        return self.call is not None and not (self.edited or self.unabridged)

    @cached_property
    def plain(self) -> str:
        """All of it but the thinking, as text."""
        return "\n".join(block_text(b) for b in self.blocks if not isinstance(b, Thinking))

    @cached_property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(block for block in self.blocks if isinstance(block, ToolCall))

    @cached_property
    def has_thinking(self) -> bool:
        return any(isinstance(block, Thinking) for block in self.blocks)

    @cached_property
    def only_thinks(self) -> bool:
        return self.has_thinking and not self.without_thinking.blocks

    @cached_property
    def has_media(self) -> bool:
        return any(isinstance(block, Media) for block in self.blocks)

    @cached_property
    def has_native(self) -> bool:
        return any(map(is_native, self.blocks))

    @cached_property
    def tokens(self) -> int:
        ids = len(self.calls) + (self.call is not None)
        return sum(map(block_tokens, self.blocks)) + self.extra_tokens + ids * TOKENS_PER_CALL_ID

    @cached_property
    def digest(self) -> bytes:
        answered = self.call and self.call.id
        return hashlib.sha256(msgspec.msgpack.encode((answered, self.blocks))).digest()

    @cached_property
    def without_thinking(self) -> Entry:
        blocks = tuple(block for block in self.blocks if not isinstance(block, Thinking))
        return replace(self, blocks=blocks, extra_tokens=0)

    def showing(self, blocks: tuple[Block, ...]) -> Entry:
        # The same proposal is priced call after call, until it is bought.
        known: Entry | None = self._memo.get("showing")
        if known is None or known.blocks is not blocks:
            extra_tokens = self.extra_tokens if self.kind == "reply" else 0
            changes = {"edited": True, "guide_for": None, "cuts": (), "extra_tokens": extra_tokens}
            known = self._memo["showing"] = replace(self, blocks=blocks, **changes)  # type: ignore[arg-type]
        return known


def block_tokens(block: Block) -> int:
    if isinstance(block, Media):
        return block.tokens
    return estimate_tokens(block.json if isinstance(block, Native) else block_text(block))


def total_tokens(entries: Iterable[Entry]) -> int:
    return sum(map(_TOKENS, entries))


def apply_edits(
    entries: Sequence[Entry], edits: Iterable[Edit], event_id: int, turn: int
) -> list[Entry]:
    hidden: set[int] = set()
    thoughtless: set[int] = set()
    replaced: dict[int, tuple[Block, ...]] = {}
    notes: dict[int, Entry] = {}
    for edit in edits:
        match edit:
            case Replace():
                replaced[edit.id] = edit.blocks
            case Hide():
                hidden.update(edit.ids)
            case DropThinking():
                thoughtless.update(edit.ids)
            case Note():
                notes[edit.after] = Entry(event_id, edit.kind, (Text(edit.text),), turn)

    edited: list[Entry] = []
    touched = hidden.union(thoughtless, replaced, notes)
    for entry in entries:
        if (ref := entry.id) not in touched:
            edited.append(entry)
            continue
        if ref in replaced:
            entry = entry.showing(replaced[ref])
        if ref in thoughtless:
            entry = entry.without_thinking
        if ref not in hidden and (entry.blocks or entry.kind == "result"):
            edited.append(entry)
        if ref in notes:
            edited.append(notes[ref])
    return edited


def common_length(before: Sequence[Entry], after: Sequence[Entry]) -> int:
    """How many leading entries are the very same."""
    differing = (
        n for n, (old, new) in enumerate(zip(before, after, strict=False)) if old is not new
    )
    return next(differing, min(len(before), len(after)))


def structural_problem(entries: Sequence[Entry]) -> str | None:
    """Why a provider would refuse these entries, if it would."""
    awaited: list[str] = []
    for entry in entries:
        if entry.call:
            if not awaited or awaited.pop(0) != entry.call.id:
                return f"result #{entry.id} is parted from its call"
        elif awaited:
            return f"a call before #{entry.id} is parted from its result"
        else:
            awaited = [call.id for call in entry.calls]
        if entry.edited and any(isinstance(b, Text) and not b.text.strip() for b in entry.blocks):
            return f"#{entry.id} holds blank text"
    if awaited:
        return "the last call is parted from its result"
    return None if entries and entries[0].kind != "reply" else "no user message comes first"
