"""A session's log as it would be if nothing had been hidden to save money."""

from __future__ import annotations

from collections.abc import Collection

from msgspec import structs

from warmfront.shared.records.messages import Text
from warmfront.shared.records.session_log import Edited, LogEvent, ToolEnded
from warmfront.shared.text import inert
from warmfront.workers.context.microcompaction import within


def unedited(event: LogEvent, ref: int, kept_layers: Collection[str], most_chars: int) -> LogEvent:
    """An event that is undone keeps its place, since an id is a position in the log."""
    if isinstance(event, Edited) and event.layer not in kept_layers:
        return structs.replace(event, edits=())
    if isinstance(event, ToolEnded) and event.whole:
        whole = Text(within(inert(event.whole), ref, most_chars))
        return structs.replace(event, blocks=(whole, *event.blocks[1:]), whole=None, repeats=False)
    return event
