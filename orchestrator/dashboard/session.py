"""One session: its calls as a chart, what happened around them, and the conversation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import urlencode

from warmfront.orchestrator.client.history import history
from warmfront.orchestrator.client.prompts import Calls
from warmfront.orchestrator.dashboard import formats
from warmfront.orchestrator.dashboard.charts import Column, bar_chart, round_step
from warmfront.orchestrator.dashboard.paging import Page, Query, whole_number
from warmfront.orchestrator.dashboard.stopped import stopped_among
from warmfront.orchestrator.dashboard.trace import (
    Call,
    describe_call,
    describe_edit,
    describe_tokens,
    read_trace,
)
from warmfront.shared.errors import NotFound
from warmfront.shared.records.session_log import Edited, LogEvent, Note, Replied
from warmfront.shared.store import Store

MOST_BARS = 120
MARKS = ("edit", "ping", "break")
HAPPENINGS_PER_PAGE = 12
CALLS_PER_PAGE = 20
LOG_EVENTS_PER_PAGE = 60


class Edit(NamedTuple):
    """An edit, in its place among the messages."""

    ref: int
    layer: str
    what: str
    notes: list[Note]
    call: int | None
    """The first that saw it."""


def session(store: Store, query: Query) -> dict[str, Any]:
    name = query.get("id", "")
    if not (found := store.browser.sessions([name])):
        raise NotFound(f"There is no session {name!r}.")
    facts = found[0]
    trace = store.sessions.trace(name)
    calls, happenings = read_trace(trace)
    # Only at a round number do the bars regroup, so a live chart holds still in between.
    per_bar = round(round_step(max(len(calls), MOST_BARS), MOST_BARS))
    groups = [calls[first : first + per_bar] for first in range(0, len(calls), per_bar)]
    per_label = round(round_step(max(len(calls), 10), 10))
    columns = [_column(group, per_label, query) for group in groups]
    call_page = Page.of(query, "calls", len(calls), CALLS_PER_PAGE)
    happening_page = Page.of(query, "events", len(happenings), HAPPENINGS_PER_PAGE)
    log_page = Page.of(query, "log", facts.log_length, LOG_EVENTS_PER_PAGE)
    messages = takewhile(lambda one: one.ref < log_page.stop, history(store, name, log_page.start))
    log = list(islice(store.sessions.log(name, log_page.start), LOG_EVENTS_PER_PAGE))
    numbered, run = Calls(trace), next(store.runs.records([facts.run]), None)
    unfinished = store.jobs.records([run.spec.job]) if run and facts.busy else []
    return {
        "session": facts,
        "run": run,
        "is_stopped": bool(stopped_among(store, unfinished)),
        "clock": store.clock(),
        "chart": bar_chart(columns, formats.compact, 10),
        "per_bar": per_bar,
        "marks": Counter(happening.mark for happening in happenings),
        "lanes": [mark for mark in MARKS if any(mark in call.marks for call in calls)],
        "calls": call_page.cut(calls),
        "call_page": call_page,
        "happenings": list(enumerate(happening_page.cut(happenings), happening_page.start)),
        "happening_page": happening_page,
        "conversation": sorted(
            [*messages, *_edits(store, name, log, numbered)], key=attrgetter("ref")
        ),
        "call_of": numbered.by_ref(log),
        "next_step": lambda call: next((step for step in numbered.steps if step >= call), None),
        "log_page": log_page,
    }


def message_text(store: Store, query: Query) -> str:
    """All of one message, for where the page shows a part."""
    name, ref = query.get("id", ""), whole_number(query.get("ref", ""), "ref")
    if isinstance(event := store.sessions.event(name, ref), Edited):
        return "\n\n".join(edit.text for edit in event.edits if isinstance(edit, Note))
    message = next(history(store, name, ref), None)
    if message is None or message.ref != ref:
        raise NotFound(f"Session {name!r} has no message {ref}.")
    calls = [f"{call.name} {formats.as_json(call.input)}" for call in message.tool_calls]
    return "\n\n".join(filter(None, [message.text, *calls]))


def _edits(
    store: Store, session: str, log: Sequence[tuple[int, LogEvent]], calls: Calls
) -> Iterator[Edit]:
    for place, (ref, event) in enumerate(log):
        if isinstance(event, Edited):
            later = chain(log[place:], store.sessions.log(session, log[-1][0] + 1))
            reply = next((one for _, one in later if isinstance(one, Replied)), None)
            notes = [edit for edit in event.edits if isinstance(edit, Note)]
            call = calls.number_of(reply) if reply else None
            yield Edit(ref, event.layer, describe_edit(event), notes, call)


def _column(calls: Sequence[Call], per_label: int, query: Query) -> Column:
    first, last = calls[0].number, calls[-1].number
    amounts = {
        "read": fmean([call.tokens.read for call in calls]),
        "write": fmean([call.tokens.written for call in calls]),
        "uncached": fmean([call.tokens.uncached for call in calls]),
    }
    tip = f"{first:,}. {describe_call(calls[0].event)}"
    if first != last:
        usd = formats.usd(sum(call.event.data["usd"] for call in calls))
        tip = f"Calls {first:,} to {last:,}: {usd}\nMean of {describe_tokens(*amounts.values())}"
    marks = {mark: title for call in calls for mark, title in call.marks.items() if mark in MARKS}
    page = (first - 1) // CALLS_PER_PAGE + 1
    return Column(
        amounts,
        "\n".join([tip, *marks.values()]),
        f"{last:,}" if last % per_label == 0 else "",
        f"?{urlencode({**query, 'calls': page})}#call-{first}",
        list(marks),
    )
