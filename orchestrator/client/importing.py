"""Turns a conversation that began elsewhere into the start of a session's log."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from warmfront.orchestrator.client.formats import PlainMessage, parse_message
from warmfront.shared import limits
from warmfront.shared.definitions.attachments import require_few
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import Block, Text, ToolCall, media_for
from warmfront.shared.records.session_log import Asked, ImportedReply, LogEvent, ToolEnded
from warmfront.shared.sizes import require_small
from warmfront.shared.text import digest, inert

NO_RESULT = "No result was recorded for this call."
OPENING = "[The assistant opened the conversation.]"
_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")

logger = logging.getLogger("warmfront")


def read_history(history: Sequence[Any]) -> list[PlainMessage]:
    if not isinstance(history, list | tuple):
        raise InvalidRequest(f"history is a list of messages, not {type(history).__name__}.")
    limits.require_within("messages in a history", len(history), limits.IMPORTED_MESSAGES)
    require_small("the messages of a history", history, limits.INPUT_BYTES)
    messages: list[PlainMessage] = []
    for number, given in enumerate(history):
        try:
            for message in parse_message(given):
                most = limits.RESULT_CHARS if message.role == "tool" else limits.MESSAGE_CHARS
                limits.require_within("characters", len(message.text), most)
                require_few(message.attachments, "it")
                messages.append(message)
        except InvalidRequest as error:
            raise type(error)(f"history[{number}]: {error}") from None
    start = next((n for n, one in enumerate(messages) if one.role != "system"), len(messages))
    if start:
        logger.warning("The history's system prompt is left out: the agent's instructions apply.")
    return in_order(messages[start:])


def in_order(messages: Iterable[PlainMessage]) -> list[PlainMessage]:
    """As every provider demands: each call has its own legal id, and its result right after."""
    rounds: list[tuple[PlainMessage, dict[str, PlainMessage | None]]] = []
    waiting: dict[str, list[tuple[int, str]]] = {}
    used: set[str] = set()
    for message in messages:
        if message.role == "tool" and waiting.get(message.call_id):
            place, name = waiting[message.call_id].pop(0)
            rounds[place][1][name] = replace(message, call_id=name)
        elif message.role in ("tool", "system"):
            label = "A tool's result" if message.role == "tool" else "A note from the application"
            text = f"[{label}]\n{message.text}"
            rounds.append((PlainMessage("user", text, message.attachments), {}))
        elif message.text.strip() or message.attachments or message.calls:
            last, results = rounds[-1] if rounds else (PlainMessage("user"), {})
            # The Responses API gives each call of a reply as an item of its own.
            goes_on = last.role == "assistant" and not any(results.values())
            if not goes_on or message.text.strip() or message.attachments or not message.calls:
                rounds.append((replace(message, calls=()), {}))
            for call in message.calls:
                is_usable = 0 < len(call.id) <= 40 and not (
                    _ILLEGAL.search(call.id) or call.id in used
                )
                used.add(
                    name := call.id if is_usable else f"call_{digest(call.id, str(len(used)))[:24]}"
                )
                reply, results = rounds[-1]
                legal = ToolCall(name, _ILLEGAL.sub("_", call.name)[:64] or "tool", call.input)
                rounds[-1], results[name] = (
                    (replace(reply, calls=(*reply.calls, legal)), results),
                    None,
                )
                same_round = [one for one in waiting.get(call.id, ()) if one[0] == len(rounds) - 1]
                waiting[call.id] = [*same_round, (len(rounds) - 1, name)]
    return [
        message
        for first, results in rounds
        for message in (first, *(found or _unanswered(name) for name, found in results.items()))
    ]


def _unanswered(call_id: str) -> PlainMessage:
    return PlainMessage("tool", NO_RESULT, call_id=call_id, is_error=True)


def digest_of(messages: Iterable[PlainMessage]) -> str:
    return digest(*(digest(repr(m), *(one.data for one in m.attachments)) for m in messages))


def log_of(
    messages: Sequence[PlainMessage], at: float, screened: tuple[str, ...]
) -> Iterator[LogEvent]:
    if messages[0].role != "user":
        yield Asked(run="", at=at, text="", preamble=(Text(OPENING),), screened=screened)
    for message in messages:
        media = tuple(map(media_for, message.attachments))
        if message.role == "user":
            yield Asked(run="", at=at, text=message.text, media=media, screened=screened)
        elif message.role == "assistant":
            # No provider takes an attachment in a reply.
            text = "\n".join([message.text, *(f"[{one.media_type}]" for one in media)])
            yield ImportedReply((*_blocks(text), *message.calls))
        else:
            text = message.text if message.text.strip() or not message.is_error else "It failed."
            whole = None if (shown := inert(text)) == text else text
            yield ToolEnded(message.call_id, (*_blocks(shown), *media), whole, message.is_error)


def _blocks(text: str) -> tuple[Block, ...]:
    return (Text(text),) if text.strip() else ()
