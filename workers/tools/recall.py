"""The `recall` tool: all that a session's log holds, by reference or by search, in pages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from warmfront.shared import log
from warmfront.shared.messages import Block, Media, Text, Thinking, ToolCall, block_text
from warmfront.shared.tools import RECALL
from warmfront.workers.tools.results import Result
from warmfront.workers.work import Work

PAGE_CHARS = 8_000
AROUND_CHARS = 200
HITS_PER_EVENT = 3
QUERY_WORDS = 12


def recall(work: Work, arguments: dict[str, Any]) -> Result:
    ref, query = arguments.get("ref"), arguments.get("query", "").strip()
    offset, sessions = max(0, int(arguments.get("offset", 0))), work.store.sessions
    page_chars = min(PAGE_CHARS, work.agent.context.inline_limit_chars - 100)
    if ref is None:
        if not query:
            return Result("Give a ref or a query.", is_error=True)
        found = "\n\n".join(_search(work, sessions.log(work.run.session), query, HITS_PER_EVENT))
        return Result(_page(found or "Nothing matches all of those words.", offset, page_chars))

    ref = int(ref)
    event = sessions.event(work.run.session, ref) if 0 <= ref < work.view.length else None
    blocks = content_of(work, event) if event else ()
    if event is None or not blocks:
        return Result(f"Nothing has the ref {ref}.", is_error=True)
    hits = "\n\n".join(_search(work, [(ref, event)], query, 50)) if query else ""
    media = tuple(block for block in blocks if isinstance(block, Media) and not offset)
    return Result(_page(hits or _plain(blocks), offset, page_chars), blocks=media)


def content_of(work: Work, event: log.LogEvent) -> tuple[Block, ...]:
    match event:
        case log.Asked():
            shared = (Text(work.runtime.library.sources.text(ref)) for ref in event.shared)
            return (*shared, *event.preamble, *event.skills, *event.media, Text(event.text))
        case log.ToolEnded(whole=str(whole)):
            return (Text(whole), *event.blocks[1:])
        case log.Replied() | log.ToolEnded():
            return event.blocks
        case log.Edited():
            return tuple(Text(edit.text) for edit in event.edits if isinstance(edit, log.Note))
        case log.Nudged():
            return (Text(event.text),)
    return ()


def _plain(blocks: Iterable[Block]) -> str:
    return "\n".join(block_text(b) for b in blocks if not isinstance(b, Thinking) or b.text)


def _search(
    work: Work, events: Iterable[tuple[int, log.LogEvent]], query: str, hits: int
) -> Iterator[str]:
    """Excerpts of the events that hold every word, newest first."""
    words = [re.compile(re.escape(w), re.IGNORECASE) for w in query.split()[:QUERY_WORDS]]
    phrase, longest = re.compile(re.escape(query), re.I), max(words, key=lambda w: len(w.pattern))
    own_calls: set[str] = set()
    found: list[str] = []
    for ref, event in events:
        blocks = content_of(work, event)
        recalls = {b.id for b in blocks if isinstance(b, ToolCall) and b.name == RECALL}
        own_calls |= recalls
        if isinstance(event, log.ToolEnded) and event.call_id in own_calls:
            continue
        text = _plain(b for b in blocks if not (isinstance(b, ToolCall) and b.id in recalls))
        if all(word.search(text) for word in words):
            excerpts = _excerpts(text, phrase if phrase.search(text) else longest, hits)
            found.append("\n".join(f"[ref {ref}, offset {at}] {part}" for at, part in excerpts))
    return reversed(found)


def _excerpts(text: str, pattern: re.Pattern[str], limit: int) -> Iterator[tuple[int, str]]:
    end = 0
    for _ in range(limit):
        if not (match := pattern.search(text, end)):
            return
        start, end = max(end, match.start() - AROUND_CHARS), match.end() + AROUND_CHARS
        yield start, text[start:end]


def _page(text: str, offset: int, chars: int) -> str:
    end = offset + chars
    if offset >= len(text):
        return f"[It has only {len(text):,} characters.]"
    more = f"\n[{len(text) - end:,} more characters: go on with offset={end}]"
    return text[offset:end] + (more if end < len(text) else "")
