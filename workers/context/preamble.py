"""The changing context of a message. It is stored with it, so the prefix never changes."""

from __future__ import annotations

import json
from datetime import UTC, datetime

from warmfront.shared.records.jobs import RunSpec
from warmfront.shared.records.messages import Text
from warmfront.shared.records.session_log import Asked
from warmfront.shared.text import tagged
from warmfront.workers.context.view import PREAMBLE_TAG, Progress, View

RETELL_TIME_SECONDS = 900
SET_AGAIN = "[Steps that this task needs have run since it was last set, so it is set again.]"


def asked(run: RunSpec, attempt: int, view: View, now: float, workspace: str) -> Asked:
    ask = run.ask
    tell_time = view.told_time_at is None or now - view.told_time_at >= RETELL_TIME_SECONDS
    facts = {
        "time": f"{datetime.fromtimestamp(now, UTC):%a %Y-%m-%d %H:%M} UTC" if tell_time else None,
        "channel": ask.channel,
        "sender_trust": ask.trust,
        "metadata": json.loads(ask.metadata or "null"),
    }
    stated = {name: fact for name, fact in facts.items() if fact is not None}
    parts = [
        ask.role,
        SET_AGAIN if view.progress and view.progress.asked.version != ask.version else "",
        _on_withdrawal(view.withdrawn) if view.withdrawn else "",
        workspace if not (view.entries and view.pinned) else "",
        tagged(PREAMBLE_TAG, json.dumps(stated, ensure_ascii=False)) if stated else "",
        *(tagged("retrieved", text) for text in ask.retrieved),
    ]
    return Asked(
        run=run.id,
        at=now,
        text=ask.text,
        attempt=attempt,
        shared=ask.shared,
        documents=ask.documents,
        version=ask.version,
        cuts=ask.cuts,
        preamble=tuple(Text(part) for part in parts if part.strip()),
        skills=tuple(Text(tagged("skill", f"{name}\n{text}")) for name, text in ask.skills.items()),
        media=ask.media,
        channel=ask.channel,
        trust=ask.trust or "user",
        told_time=tell_time,
    )


def _on_withdrawal(turn: Progress) -> str:
    ran = f" These tools had run for it: {', '.join(sorted(turn.tools_run))}." * bool(
        turn.tools_run
    )
    return f"[The last message was refused, so it and the work on it have been removed.{ran}]"
