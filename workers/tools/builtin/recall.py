"""The `recall` tool: all that a session's log holds, by reference or by search, in pages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from warmfront.shared.definitions.tools import RECALL
from warmfront.shared.records import session_log as log
from warmfront.shared.records.messages import Block, Media, Text, Thinking, ToolCall, block_text
from warmfront.shared.store import Store
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.search.passages import Source, best_passages
from warmfront.workers.tools.execution.results import Result

PAGE_CHARS = 20_000
PASSAGES = 10


def recall(session: OpenSession, store: Store, arguments: dict[str, Any]) -> Result:
    ref, query = arguments.get("ref"), arguments.get("query", "").strip()
    offset, sessions = max(0, int(arguments.get("offset", 0))), store.sessions
    page_chars = min(PAGE_CHARS, session.agent.context.inline_limit_chars - 100)
    if ref is None:
        if not query:
            return Result("Give a ref or a query.", is_error=True)
        found = _search(store, sessions.log(session.run.session), query)
        return Result(_page(found or "Nothing matches any of those words.", offset, page_chars))

    ref = int(ref)
    event = sessions.event(session.run.session, ref) if 0 <= ref < session.view.length else None
    blocks = content_of(store, event) if event else ()
    if event is None or not blocks:
        return Result(f"Nothing has the ref {ref}.", is_error=True)
    hits = _search(store, [(ref, event)], query) if query else ""
    media = tuple(block for block in blocks if isinstance(block, Media) and not offset)
    return Result(_page(hits or _plain(blocks), offset, page_chars), blocks=media)


def content_of(store: Store, event: log.LogEvent) -> tuple[Block, ...]:
    match event:
        case log.Asked():
            opening = event.opening(lambda ref: store.blobs.get(ref).decode())
            shared = (block for part in opening for block in part)
            # The text comes first, so that the offsets in its preview hold.
            return (*shared, Text(event.text), *event.preamble, *event.skills, *event.media)
        case log.ToolEnded(whole=str(whole)):
            return (Text(whole), *event.blocks[1:])
        case log.Replied() | log.ImportedReply() | log.ToolEnded():
            return event.blocks
        case log.Edited():
            return tuple(Text(edit.text) for edit in event.edits if isinstance(edit, log.Note))
        case log.Nudged() | log.Interrupted():
            return (Text(event.text),)
    return ()


def _plain(blocks: Iterable[Block]) -> str:
    return "\n".join(block_text(b) for b in blocks if not isinstance(b, Thinking) or b.text)


def _search(store: Store, events: Iterable[tuple[int, log.LogEvent]], query: str) -> str:
    """The best passages, leaving out earlier searches and what they found."""
    own_calls: set[str] = set()
    sources: list[Source] = []
    turn_start = 0
    for ref, event in events:
        if isinstance(event, log.Asked):
            turn_start = len(sources)
        elif isinstance(event, log.Withdrawn):
            del sources[turn_start:]  # It would be refused again.
        blocks = content_of(store, event)
        recalls = {b.id for b in blocks if isinstance(b, ToolCall) and b.name == RECALL}
        own_calls |= recalls
        if isinstance(event, log.ToolEnded) and (event.call_id in own_calls or event.repeats):
            continue
        text = _plain(b for b in blocks if not (isinstance(b, ToolCall) and b.id in recalls))
        sources.append(
            Source(ref, text, isinstance(event, log.Asked | log.Replied | log.ImportedReply))
        )
    passages = best_passages(sources, query, PASSAGES)
    return "\n\n".join(f"[ref {one.ref}, offset {one.offset}] {one.text}" for one in passages)


def _page(text: str, offset: int, chars: int) -> str:
    end = offset + chars
    if offset >= len(text):
        return f"[It has only {len(text):,} characters.]"
    more = f"\n[{len(text) - end:,} more characters: go on with offset={end}]"
    return text[offset:end] + (more if end < len(text) else "")
