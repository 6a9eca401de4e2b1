"""A session's log as the messages that a person would read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from warmfront.orchestrator.client.formats import PlainMessage
from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records import session_log as log
from warmfront.shared.records.messages import Media, ToolCall, text_of
from warmfront.shared.store import Store

Numbered = tuple[int, log.LogEvent]


@dataclass(frozen=True)
class Message:
    ref: int
    role: Literal["user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a tool's message answers."""
    is_error: bool = False
    attachments: tuple[Media, ...] = ()
    interrupted: bool = False
    """Whether it is a reply that was stopped before it ended."""
    at: float = 0.0
    job: str | None = None
    """An imported message has none."""
    tool: str | None = None
    """The tool that a tool's message comes from."""


def history(store: Store, session: str, start: int = 0) -> Iterator[Message]:
    earlier = _back_to_a_turn(store.sessions.log_backwards(session, start), 0) if start else []
    events = (one for part in (earlier, store.sessions.log(session, start)) for one in part)
    return (message for message in messages_of(store, events) if message.ref >= start)


def page(
    store: Store, session: str, limit: int | None, before: int | None, after: int | None
) -> list[Message]:
    """Oldest first: the first `limit` that follow `after`, or else the last before `before`."""
    for name, number in (("limit", limit), ("before", before), ("after", after)):
        if number is not None and not (isinstance(number, int) and 0 <= number < 2**31):
            raise InvalidRequest(f"{name} is a whole number, from 0, and not {number!a:.40}.")
    if after is not None or limit is None:
        messages = history(store, session, 0 if after is None else after + 1)
        return [one for one in islice(messages, limit) if before is None or one.ref < before]
    events = _back_to_a_turn(store.sessions.log_backwards(session, before), limit)
    return list(messages_of(store, events))[-limit:] if limit else []


def turn_of(store: Store, session: str, run: str) -> Iterator[Numbered]:
    """The events of one run, from its message on."""
    has_begun = False
    for ref, event in store.sessions.log(session, store.sessions.turn_start(run)):
        if isinstance(event, log.Asked):
            if has_begun and event.run != run:
                return
            has_begun = event.run == run
        if has_begun:
            yield ref, event


def transcript(store: Store, session: str, run: str) -> list[Message]:
    return list(messages_of(store, turn_of(store, session, run)))


def plain(store: Store, message: Message) -> PlainMessage:
    files = tuple(
        Attachment(store.blobs.get(one.ref), name=one.name) for one in message.attachments
    )
    answers = message.call_id or ""
    return PlainMessage(
        message.role, message.text, files, message.tool_calls, answers, message.is_error
    )


def _back_to_a_turn(newest_first: Iterable[Numbered], messages: int) -> list[Numbered]:
    """Whole turns with at least this many messages, since a turn's start says whose they are."""
    events = []
    for ref, event in newest_first:
        events.append((ref, event))
        messages -= _is_message(event) and not _is_part(event)
        if messages <= 0 and isinstance(event, log.Asked):
            break
    return events[::-1]


def _is_message(event: log.LogEvent) -> bool:
    if isinstance(event, log.Asked):
        return bool(event.text or event.media or event.shared)
    if isinstance(event, log.Replied):
        return event.objection is None
    return isinstance(event, log.ImportedReply | log.Interrupted | log.ToolEnded)


def _is_part(event: log.LogEvent) -> bool:
    """Of an answer that a later reply goes on with."""
    if not isinstance(event, log.Replied) or event.stop in ("end", "refused"):
        return False
    return not any(isinstance(block, ToolCall) for block in event.blocks)


def _accepted(events: Iterable[Numbered]) -> Iterator[Numbered]:
    """Without the earlier parts of an answer that a hook went on to rewrite or to stop."""
    parts: list[Numbered] = []
    for ref, event in events:
        if isinstance(event, log.Replied) and (event.restarts or event.objection):
            parts = []
        if _is_part(event):
            parts.append((ref, event))
        elif isinstance(event, log.Asked) or _is_message(event):
            yield from (*parts, (ref, event))
            parts = []
    yield from parts


def messages_of(store: Store, events: Iterable[Numbered]) -> Iterator[Message]:
    at, job, tools = 0.0, None, dict[str, str]()
    for ref, event in _accepted(events):
        if isinstance(event, log.Asked):
            at, job = event.at, event.run.partition(".")[0] or None
        if not _is_message(event):
            continue
        match event:
            case log.Asked():
                shared = [store.blobs.get(blob).decode() for blob in event.shared]
                text = "\n\n".join([*shared, event.text])
                yield Message(ref, "user", text, attachments=event.media, at=at, job=job)
            case log.Replied() | log.ImportedReply():
                calls = tuple(block for block in event.blocks if isinstance(block, ToolCall))
                at = event.call.at if isinstance(event, log.Replied) else at
                tools = {call.id: call.name for call in calls}
                yield Message(ref, "assistant", text_of(event.blocks), calls, at=at, job=job)
            case log.Interrupted():
                yield Message(ref, "assistant", event.text, interrupted=True, at=at, job=job)
            case log.ToolEnded():
                at = event.at or at
                yield Message(
                    ref,
                    "tool",
                    event.whole or text_of(event.blocks),
                    call_id=event.call_id,
                    is_error=event.is_error,
                    attachments=tuple(b for b in event.blocks if isinstance(b, Media)),
                    at=at,
                    job=job,
                    tool=tools.get(event.call_id),
                )
