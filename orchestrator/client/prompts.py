"""The prompt as the model saw it at any call, folded from the log as the worker folded it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Literal

from warmfront.orchestrator.client.history import Numbered, messages_of
from warmfront.shared.errors import InvalidRequest, NotFound
from warmfront.shared.records import session_log
from warmfront.shared.records.events import Event
from warmfront.shared.records.messages import Media, Thinking, ToolCall, ToolDef, block_text
from warmfront.shared.store import Store

if TYPE_CHECKING:
    from warmfront.workers.context.entries import Entry

Role = Literal["user", "assistant", "tool", "note"]
State = Literal["whole", "shortened", "hidden", "added"]
_ROLES: dict[str, Role] = {"user": "user", "reply": "assistant", "result": "tool"}


@dataclass(frozen=True)
class Change:
    """What made a message differ from the history."""

    layer: str
    reason: str
    is_new: bool = False
    """Whether this call was the first to see it."""


@dataclass(frozen=True)
class PromptMessage:
    ref: int
    """As in `history()`."""
    role: Role
    """A note is Warmfront's own text, such as a summary."""
    state: State
    text: str
    """What the model saw, which is nothing if it is hidden."""
    original: str
    tokens: int
    """An estimate, of what was seen or of what was hidden."""
    tool: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    attachments: tuple[Media, ...] = ()
    thinking: str = ""
    is_error: bool = False
    note: str | None = None
    """The kind of a note: `summary`, `history`, `rehydration`, `objective`, `nudge` or `custom`."""
    change: Change | None = None
    at: float | None = None
    """As in `history()`. A note has none."""
    call: int | None = None
    """The call that made a reply, or that asked for a tool's result."""


@dataclass(frozen=True)
class Prompt:
    call: int | None
    """Its number among the session's calls, from 1. `None` for the prompt as it stands."""
    system: tuple[str, ...]
    tools: tuple[ToolDef, ...]
    messages: tuple[PromptMessage, ...] = field(repr=False)
    """In order, with those that were hidden."""

    @property
    def shown(self) -> list[PromptMessage]:
        return [message for message in self.messages if message.state != "hidden"]

    @property
    def text(self) -> str:
        """The instructions and the messages that were shown."""
        parts = [f"[system]\n{text}" for text in self.system]
        for message in self.shown:
            blocks = [*map(block_text, message.attachments), *map(block_text, message.tool_calls)]
            heading = " ".join(filter(None, [message.note or message.role, message.tool]))
            parts.append("\n".join(filter(None, [f"[{heading}]", message.text, *blocks])))
        return "\n\n".join(parts)


class Calls:
    """A session's paid calls, numbered as its trace has them, and which of them made a reply."""

    def __init__(self, trace: Iterable[Event]) -> None:
        self.events = [event for event in trace if event.type == "model.request.completed"]
        self.steps = [n for n, event in enumerate(self.events, 1) if event.data["kind"] == "step"]
        self._by_usage: dict[object, list[int]] = defaultdict(list)
        for number in self.steps:
            self._by_usage[frozenset(self.events[number - 1].data["usage"].items())].append(number)

    def number_of(self, reply: session_log.Replied) -> int | None:
        """Counting would not do: a fork inherits replies, and a lost lease drops one."""

        def distance(number: int) -> float:
            event = self.events[number - 1]
            return abs(event.at - float(event.data.get("seconds", 0)) - reply.call.at)

        alike = self._by_usage.get(frozenset(reply.call.tokens.reported().items()), [])
        return min(alike, key=distance, default=None)

    def by_ref(self, log: Iterable[Numbered]) -> dict[int, int | None]:
        """The call that made each reply, or that asked for a tool's result."""
        found, latest = {}, None
        for ref, event in log:
            latest = self.number_of(event) if isinstance(event, session_log.Replied) else latest
            if isinstance(event, session_log.Replied | session_log.ToolEnded):
                found[ref] = latest
        return found

    def step(self, call: int) -> int:
        """A negative number counts the agent's own calls from the latest."""
        if not isinstance(call, int) or isinstance(call, bool):
            raise InvalidRequest(f"A call is given by its number, and this is {call!r}.")
        if -len(self.steps) <= call < 0:
            return self.steps[call]
        if not 0 < call <= len(self.events):
            raise NotFound(f"There is no call {call}: the session has made {len(self.events):,}.")
        if (kind := self.events[call - 1].data["kind"]) != "step":
            raise NotFound(f"Call {call} is a {kind}, and only the agent's own prompts are kept.")
        return call


def prompt_at(store: Store, session: str, call: int | None, calls: Calls | None = None) -> Prompt:
    from warmfront.workers.context.view import Sources, View

    if not store.sessions.exists(session):
        raise NotFound(f"There is no session {session!r}.")
    calls = calls or Calls(store.sessions.trace(session))
    number, blob = None if call is None else calls.step(call), cache(store.blobs.get)
    sources = Sources.of(blob)
    view, changes, log = View(), _Changes(), list[Numbered]()
    for ref, event in store.sessions.log(session):
        if isinstance(event, session_log.Replied):
            if number and calls.number_of(event) == number:
                break
            changes.were_sent()
        log.append((ref, event))
        before = view.entries
        view.fold(event, sources)
        if isinstance(event, session_log.Edited):
            changes.note(before, view.entries, Change(event.layer, event.reason, True))
        elif isinstance(event, session_log.Withdrawn):
            changes.note(before, view.entries, Change("withdrawal", "refused", True))
    else:
        if number:
            raise NotFound(f"The reply to call {number} was not kept, nor its place in the log.")
    prefix = view.head.prefix
    times, made_by = {one.ref: one.at for one in messages_of(store, log)}, calls.by_ref(log)
    messages = tuple(
        replace(one, at=times.get(one.ref), call=made_by.get(one.ref))
        for one in changes.messages(view.entries)
    )
    return Prompt(number, (*prefix.system, *view.system), prefix.tools, messages)


class _Changes:
    """What the edits have done to each entry, which the view itself forgets."""

    def __init__(self) -> None:
        self._first: dict[int, Entry] = {}
        self._hidden: dict[int, Entry] = {}
        self._causes: dict[int, Change] = {}
        self._unsent: set[int] = set()

    def were_sent(self) -> None:
        for ref in self._unsent:
            self._causes[ref] = replace(self._causes[ref], is_new=False)
        self._unsent.clear()

    def note(self, before: Sequence[Entry], after: Sequence[Entry], change: Change) -> None:
        gone, come = set(before).difference(after), set(after).difference(before)
        for entry in gone:
            self._first.setdefault(entry.id, entry)
            self._hidden[entry.id] = entry
        for entry in come:
            self._hidden.pop(entry.id, None)
        for entry in gone | come:
            self._causes[entry.id] = change
            self._unsent.add(entry.id)

    def messages(self, shown: Sequence[Entry]) -> Iterator[PromptMessage]:
        hidden = sorted(self._hidden.values(), key=lambda entry: abs(entry.id), reverse=True)
        for entry in shown:
            # A note's id is that of its edit, which says nothing of its place.
            while hidden and entry.kind in _ROLES and abs(hidden[-1].id) < entry.id:
                yield self._message(hidden.pop(), is_hidden=True)
            yield self._message(entry, is_hidden=False)
        yield from (self._message(entry, is_hidden=True) for entry in reversed(hidden))

    def _message(self, entry: Entry, *, is_hidden: bool) -> PromptMessage:
        first, change = self._first.get(entry.id, entry), self._causes.get(entry.id)
        role = _ROLES.get(entry.kind, "note")
        state: State = "added" if role == "note" else "whole"
        if is_hidden:
            state, entry = "hidden", first
        elif first.blocks != entry.blocks or entry.unabridged:
            state = "shortened"
            change = change or Change("preview", "repeated" if entry.repeats else "large")
        thoughts = (block.text for block in entry.blocks if isinstance(block, Thinking))
        return PromptMessage(
            ref=entry.id,
            role=role,
            state=state,
            text="" if is_hidden else _text_of(entry),
            original=first.unabridged or _text_of(first),
            tokens=entry.tokens,
            tool=entry.call.name if entry.call else None,
            tool_calls=entry.calls,
            attachments=tuple(block for block in entry.blocks if isinstance(block, Media)),
            thinking="\n".join(thoughts),
            is_error=entry.is_error,
            note=entry.kind if role == "note" else None,
            change=None if state == "whole" else change,
        )


def _text_of(entry: Entry) -> str:
    said = [block for block in entry.blocks if not isinstance(block, Thinking | ToolCall | Media)]
    return "".join(
        block_text(block)
        if not n or getattr(block, "continues", False)
        else f"\n{block_text(block)}"
        for n, block in enumerate(said)
    )
