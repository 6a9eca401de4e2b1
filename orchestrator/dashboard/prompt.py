"""The prompt as the model saw it at one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from warmfront.orchestrator.client.prompts import Calls, Prompt, PromptMessage, prompt_at
from warmfront.orchestrator.dashboard import formats
from warmfront.orchestrator.dashboard.choices import one_of
from warmfront.orchestrator.dashboard.paging import Page, Query, whole_number
from warmfront.orchestrator.dashboard.trace import tokens_of
from warmfront.shared.errors import NotFound
from warmfront.shared.store import Store

VIEWS = {"sent": "As sent", "all": "With what was hidden", "changed": "Changed for this call"}
MESSAGES_PER_PAGE = 80


def prompt(store: Store, query: Query) -> dict[str, Any]:
    name, view = query.get("id", ""), one_of(query, "show", VIEWS)
    calls = Calls(store.sessions.trace(name))
    found = _prompt(store, query, calls)
    rows = _rows(found.messages, view)
    page = Page.of(query, "page", len(rows), MESSAGES_PER_PAGE)
    number = found.call or len(calls.events) + 1
    event = calls.events[number - 1] if found.call else None
    return {
        "session": name,
        "prompt": found,
        "event": event,
        "tokens": event and tokens_of(event),
        "previous": max((step for step in calls.steps if step < number), default=None),
        "next": min((step for step in calls.steps if step > number), default=None),
        "views": VIEWS,
        "view": view,
        "counts": Counter(message.state for message in found.messages),
        "rows": page.cut(rows),
        "page": page,
        "place": {
            message.ref: n // MESSAGES_PER_PAGE + 1 for n, message in enumerate(found.messages)
        },
    }


def prompt_text(store: Store, query: Query) -> str:
    """All of the prompt or, with `ref`, all that one of its messages first said."""
    found = _prompt(store, query)
    if "ref" not in query:
        return found.text
    if not (alike := [message for message in found.messages if str(message.ref) == query["ref"]]):
        raise NotFound(f"This prompt has no message {query['ref']!r}.")
    calls = [f"{call.name} {formats.as_json(call.input)}" for call in alike[0].tool_calls]
    return "\n\n".join(filter(None, [*(message.original for message in alike), *calls]))


def _prompt(store: Store, query: Query, calls: Calls | None = None) -> Prompt:
    call = whole_number(query["call"], "call") if "call" in query else None
    return prompt_at(store, query.get("id", ""), call, calls)


def _rows(messages: Sequence[PromptMessage], view: str) -> list[list[PromptMessage]]:
    """One message to a row, but as sent, one row stands for each stretch that was hidden."""
    if view != "sent":
        return [[m] for m in messages if view == "all" or (m.change and m.change.is_new)]
    rows: list[list[PromptMessage]] = []
    for is_hidden, alike in groupby(messages, lambda message: message.state == "hidden"):
        stretch = list(alike)
        rows += [stretch] if is_hidden else [[message] for message in stretch]
    return rows
