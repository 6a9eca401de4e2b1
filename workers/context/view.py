"""The fold of a session's log. Any worker that reads the same events builds the same view."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from warmfront.shared.definitions.tools import RECALL
from warmfront.shared.records import session_log
from warmfront.shared.records.messages import (
    Block,
    Citation,
    Native,
    Text,
    ToolCall,
    ToolReference,
    text_of,
)
from warmfront.shared.text import estimate_tokens, inert
from warmfront.workers.context.ceilings import (
    FRAMING_TOKENS,
    PROVIDER_PROMPT_TOKENS,
    block_ceiling,
    entry_ceiling,
    text_ceiling,
)
from warmfront.workers.context.entries import (
    Entry,
    apply_edits,
    common_length,
    total_tokens,
)
from warmfront.workers.context.head import NO_HEAD, Head, decode_head
from warmfront.workers.context.omissions import Omitted
from warmfront.workers.context.recent import Recent, call_signature, real_call
from warmfront.workers.context.repetition import Repetition
from warmfront.workers.context.requests import Request, with_request

PREAMBLE_TAG = "message_info"
INTERRUPTED = "[That reply was interrupted before it ended.]"
COMPACTION = "compaction"
SOON_TURNS, LITTLE_SHARE = 3, 0.2


class Sources(NamedTuple):
    """Where the content that events only refer to comes from."""

    head: Callable[[str], Head]
    text: Callable[[str], str]

    @classmethod
    def of(cls, load_blob: Callable[[str], bytes]) -> Sources:
        """It keeps what it has lately decoded."""
        head = lru_cache(256)(lambda ref: decode_head(ref, load_blob(ref)))
        return cls(head, lru_cache(64)(lambda ref: load_blob(ref).decode()))


class Breaker(NamedTuple):
    failures: int
    at: float
    turn: int


@dataclass
class Progress:
    """How far the current run has come."""

    asked: session_log.Asked
    request_id: int
    attempt: int
    steps: int = 0
    stop: session_log.StopReason | None = None
    """Of the last reply, until something answers it."""
    answer: str = ""
    citations: tuple[Citation, ...] = ()
    continuing: bool = False
    continuations: int = 0
    corrections: int = 0
    objection: session_log.Objection | None = None
    """To the last reply."""
    was_refused: bool = False
    was_interrupted: bool = False
    repetition: Repetition = field(default_factory=Repetition)
    tools_run: frozenset[str] = frozenset()
    futile_summaries: int = 0
    """How many in a row came hard on the one before, and freed little."""


@dataclass
class View:
    length: int = 0
    """How many events have been folded, which is also the id of the next."""
    pinned: session_log.Pinned | None = None
    head: Head = NO_HEAD
    entries: list[Entry] = field(default_factory=list)
    progress: Progress | None = None
    open_calls: dict[str, ToolCall] = field(default_factory=dict)
    started_calls: tuple[str, ...] = ()
    """The open round's calls, once for each time that one was started."""
    recent: Recent = field(default_factory=Recent)

    before_turn: tuple[tuple[Entry, ...], Recent] | None = None
    withdrawn: Progress | None = None
    """A turn that has just left the prompt, because it was refused."""

    turn: int = 0
    user_turns: int = 0
    last_call: session_log.Call | None = None
    model_since: tuple[float, int] = (0.0, 0)
    """The time and the turn at which the last call's model took over."""
    fence_id: int = -1
    """The last reply. What came before it was sent, and is cached until the cache lapses."""
    intact: int = 0
    """How many entries of the last request are still as they were sent."""
    edited_since_call: bool = False
    rewritten_at_turn: int = 0
    summarised_at_turn: int = 0
    unread_writes: int = 0
    scale: float = 1.0
    """The provider's count of tokens over our estimate."""
    ceiling: int = 0
    """No fewer tokens than the prompt has: the last reported count, plus a token a new byte."""
    omitted: Omitted = field(default_factory=Omitted)
    omitted_at_call: Omitted = field(default_factory=Omitted)
    told_time_at: float | None = None
    breakers: dict[str, Breaker] = field(default_factory=dict)

    def copy(self) -> View:
        twin = copy.copy(self)
        twin.entries, twin.open_calls = list(self.entries), dict(self.open_calls)
        twin.progress, twin.breakers = copy.copy(self.progress), dict(self.breakers)
        twin.recent = self.recent.copy()
        return twin

    @property
    def system(self) -> tuple[str, ...]:
        return self.pinned.system if self.pinned else ()

    @property
    def fixed_tokens(self) -> int:
        return self.head.tokens + sum(map(estimate_tokens, self.system))

    @property
    def tokens(self) -> int:
        return self.tokens_with(self.entries)

    @property
    def editable_tokens(self) -> int:
        return round(total_tokens(self.entries[1:]) * self.scale)

    def tokens_with(self, entries: Iterable[Entry]) -> int:
        """An estimate, scaled to agree with the provider's last count."""
        return round((self.fixed_tokens + total_tokens(entries)) * self.scale)

    @property
    def full_ceiling(self) -> int:
        """A bound that holds for any model's tokenizer."""
        fixed = self.head.ceiling + sum(map(text_ceiling, self.system))
        return fixed + sum(map(entry_ceiling, self.entries))

    def is_request(self, entry: Entry) -> bool:
        return self.progress is not None and entry.id == self.progress.request_id

    def earlier_result(self, call: ToolCall) -> tuple[int, bool] | tuple[None, None]:
        """The result of the same call before, and whether the prompt holds it as it first came."""
        ref = self.recent.calls.get(call_signature(call))
        if ref is None:
            return None, None
        whole = (e for e in self.entries if (e.is_whole_result or e.repeats) and not e.reads_back)
        return ref, any(entry.id == ref for entry in whole)

    def fold(self, event: session_log.LogEvent, sources: Sources) -> None:
        match event:
            case session_log.Pinned():
                self.pinned, self.head = event, sources.head(event.prefix)
                self.ceiling, self.intact = self.full_ceiling, 0
            case session_log.Asked():
                self._ask(event, sources)
            case session_log.Resumed() if self.progress:
                self.progress.attempt = event.attempt
                self.progress.steps = self.progress.corrections = self.progress.continuations = 0
                self.progress.futile_summaries, self.progress.repetition = 0, Repetition()
                self.progress.was_interrupted = False
            case session_log.Nudged() if self.progress:
                self.progress.stop = self.progress.objection = None
                self.progress.continuing |= event.reason == "continue"
                self.progress.continuations += event.reason in ("continue", "retry")
                self.progress.corrections += event.reason == "correct"
                self._add(Entry(self.length, "nudge", (Text(event.text),), self.turn))
            case session_log.Replied():
                self._reply(event)
            case session_log.ImportedReply():
                self.turn += 1
                self._add(entry := Entry(self.length, "reply", event.blocks, self.turn))
                self.open_calls = {call.id: call for call in entry.calls}
            case session_log.Interrupted() if self.progress and not self.open_calls:
                self.progress.was_interrupted, self.progress.continuing = True, False
                self._add(Entry(self.length, "reply", (Text(event.text),), self.turn))
                # A negative id, since one event gives two entries.
                self._add(Entry(-self.length, "nudge", (Text(INTERRUPTED),), self.turn))
            case session_log.Rejected() if self.progress:
                self.progress.was_refused = True
            case session_log.Withdrawn():
                self._withdraw()
            case session_log.ToolsStarted():
                self.started_calls += event.call_ids
                if self.progress:
                    names = (real_call(self.open_calls[call]).name for call in event.call_ids)
                    self.progress.tools_run = self.progress.tools_run.union(names)
            case session_log.ToolEnded():
                self._end_tool(event)
            case session_log.Edited():
                self._edit(event)
            case session_log.LayerTried(error=None):
                self.breakers.pop(event.layer, None)
            case session_log.LayerTried():
                failures = (
                    self.breakers[event.layer].failures if event.layer in self.breakers else 0
                )
                self.breakers[event.layer] = Breaker(failures + 1, event.at, self.turn)
        self.length += 1

    def _add(self, entry: Entry, position: int | None = None) -> None:
        self.entries.insert(len(self.entries) if position is None else position, entry)
        self.ceiling += entry_ceiling(entry)

    def _ask(self, event: session_log.Asked, sources: Sources) -> None:
        self.before_turn, self.withdrawn = (tuple(self.entries), self.recent.copy()), None
        opening = event.opening(sources.text)
        shared = tuple(block for part in opening for block in part)
        blocks: tuple[Block, ...] = (
            *shared,
            *event.preamble,
            *not_shown(event.skills, self.entries),
            *event.media,
            *([Text(inert(event.text, "skill", "retrieved"))] if event.text.strip() else []),
        )
        said = text_of((*shared, Text(event.text)))
        media = (*(one for documents in event.documents for one in documents), *event.media)
        request = Request.of(self.length, self.turn, event.trust, said, media)
        cuts = tuple(sum(map(len, opening[:cut])) for cut in event.cuts)
        self._add(Entry(self.length, "user", blocks, self.turn, cuts=cuts, request=request))
        self.progress = Progress(event, self.length, event.attempt)
        self.recent.objective = self.recent.objective or event.text
        self.recent.requests = with_request(self.recent.requests, request)
        self.user_turns += 1
        if event.told_time:
            self.told_time_at = event.at

    def _withdraw(self) -> None:
        assert self.before_turn
        entries, recent = self.before_turn
        self.intact = min(self.intact, common_length(self.entries, entries))
        self.entries, self.recent = list(entries), recent.copy()
        self.withdrawn, self.progress = self.progress, None
        self.user_turns, self.told_time_at = self.user_turns - 1, None
        self.edited_since_call, self.ceiling = True, self.full_ceiling

    def _reply(self, event: session_log.Replied) -> None:
        call, before = event.call, self.last_call
        estimate = self.fixed_tokens + total_tokens(self.entries)
        # What the provider adds is no measure of its tokenizer, and dwarfs a short prompt.
        added = min(max(0, call.tokens.prompt - estimate), PROVIDER_PROMPT_TOKENS + call.overhead)
        self.scale = min(4.0, max(0.25, (call.tokens.prompt - added) / max(estimate, 1)))
        if call.tokens.read:
            self.unread_writes = 0
        elif before and call.at < before.warm_until:
            by_our_edit = self.edited_since_call and before.fingerprint.prefix == self.head.ref
            self.unread_writes += not by_our_edit and bool(
                before.cached_tokens or self.unread_writes
            )
        if before is None or before.model != call.model:
            self.model_since = call.at, self.turn
        self.last_call, self.fence_id, self.omitted_at_call = call, self.length, self.omitted
        self.intact, self.edited_since_call = len(self.entries), False
        self.ceiling = call.tokens.prompt + call.tokens.output + FRAMING_TOKENS * len(event.blocks)
        self.ceiling += sum(block_ceiling(b) for b in event.blocks if isinstance(b, Native))
        self.turn += 1

        entry = Entry(self.length, "reply", event.blocks, self.turn, provider=call.provider)
        unseen = round(call.tokens.output / self.scale) - entry.tokens
        if entry.has_thinking and unseen > 0:
            entry = replace(entry, extra_tokens=unseen)
        if entry.blocks:
            self.entries.append(entry)
        self.open_calls, self.started_calls = {c.id: c for c in entry.calls}, ()
        if progress := self.progress:
            progress.steps += 1
            progress.objection = event.objection
            progress.continuing &= not event.restarts
            progress.was_refused = event.stop == "refused"
            # A provider that has paused among its own tools goes on with no word from us.
            is_paused = event.stop == "paused" and any(
                isinstance(b, Native) and (b.opens or b.closes) for b in event.blocks
            )
            progress.stop = None if entry.calls or is_paused else event.stop
            if event.stop != "malformed":
                if not progress.continuing:
                    progress.answer, progress.citations = "", ()
                progress.answer += entry.text + "\n" * bool(is_paused and entry.text)
                progress.citations += event.citations
                progress.continuing = is_paused
            if entry.calls:
                progress.continuations = 0

    def _end_tool(self, event: session_log.ToolEnded) -> None:
        call = self.open_calls.pop(event.call_id)
        loaded = (self.head.tools[b.name] for b in event.blocks if isinstance(b, ToolReference))
        entry = Entry(
            self.length,
            "result",
            event.blocks,
            self.turn,
            extra_tokens=sum(tool.tokens for tool in loaded),
            call=call,
            is_error=event.is_error,
            unabridged=inert(event.whole or ""),
            repeats=event.repeats,
            reads_back=call.name == RECALL or self.earlier_result(call)[1] is False,
            tool_kind=event.kind,
            source=event.source,
            retention=event.retention,
            guide_for=event.guide_for,
        )
        # Results are logged as they end, and shown in the order of their calls.
        reply = len(self.entries) - 1
        while self.entries[reply].kind != "reply":
            reply -= 1
        calls = [made.id for made in self.entries[reply].calls]
        ended_before = sum(made not in self.open_calls for made in calls[: calls.index(call.id)])
        self._add(entry, reply + 1 + ended_before)
        if self.progress:
            self.progress.repetition = self.progress.repetition.after(entry)
        self.omitted = self.omitted.after_result(entry)
        self.recent.add_result(entry, self.entries[reply].id)

    def _edit(self, event: session_log.Edited) -> None:
        before = self.entries
        if event.layer == COMPACTION and (progress := self.progress):
            is_soon = self.turn - self.summarised_at_turn <= SOON_TURNS
            is_futile = is_soon and event.freed_tokens < LITTLE_SHARE * self.tokens
            progress.futile_summaries = progress.futile_summaries + 1 if is_futile else 0
            self.summarised_at_turn = self.turn
            self.recent.read_backs /= 2
        self.entries = apply_edits(before, event.edits, self.length, self.turn)
        self.omitted = self.omitted.after_edit(total_tokens(before) - total_tokens(self.entries))
        self.intact = min(self.intact, common_length(before, self.entries))
        self.edited_since_call, self.rewritten_at_turn = True, self.turn
        for edit in event.edits:
            if isinstance(edit, session_log.Note):
                self.ceiling += text_ceiling(edit.text)
            elif isinstance(edit, session_log.Replace):
                self.ceiling += sum(map(block_ceiling, edit.blocks))
        self.ceiling = min(self.ceiling, self.full_ceiling)


def not_shown(skills: Iterable[Text], entries: list[Entry]) -> list[Text]:
    holders = (
        [entry for entry in entries if entry.kind in ("user", "rehydration")] if skills else []
    )
    return [skill for skill in skills if not any(skill.text in entry.text for entry in holders)]
