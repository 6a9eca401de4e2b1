"""A session's conversation as it happened, whatever has since left the prompt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from warmfront.shared import log
from warmfront.shared.messages import Media, ToolCall, text_of
from warmfront.shared.store import Store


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


def history(store: Store, session: str, start: int = 0) -> Iterator[Message]:
    for ref, event in store.sessions.log(session, start):
        match event:
            case log.Asked():
                shared = [store.blobs.get(blob).decode() for blob in event.shared]
                yield Message(
                    ref, "user", "\n\n".join([*shared, event.text]), attachments=event.media
                )
            case log.Replied():
                calls = tuple(block for block in event.blocks if isinstance(block, ToolCall))
                yield Message(ref, "assistant", text_of(event.blocks), calls)
            case log.Interrupted():
                yield Message(ref, "assistant", event.text, interrupted=True)
            case log.ToolEnded():
                text = event.whole or text_of(event.blocks)
                media = tuple(block for block in event.blocks if isinstance(block, Media))
                yield Message(ref, "tool", text, (), event.call_id, event.is_error, media)
