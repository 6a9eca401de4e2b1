"""`trace`: what happened in a job or a session, an event to a line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime

from msgspec import structs

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.lookup import find_job, find_session, require_step
from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.shared.records.events import Event
from warmfront.shared.store import Store
from warmfront.shared.text import shorten

HASH_CHARS = 12
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def print_trace(id: str, step: str | None, *, is_session: bool, as_json: bool) -> None:
    with Client() as client:
        numbered: set[str] = set()
        if is_session:
            pages = iter([find_session(client, id).trace()])
        else:
            job = find_job(client, id)
            steps = client.store.jobs.steps(job.id)
            require_step(step, steps or [job.info().spec.name])
            numbered = {name for name, state in steps.items() if KINDS[state.kind].has_many_runs}
            pages = _pages_so_far(client.store, job.id)
        for page in pages:
            lines = (
                terminal.as_json(structs.asdict(event), None) if as_json else _line(event, numbered)
                for event in page
                if event.type != "text.delta" and step in (None, event.step)
            )
            terminal.say("".join(f"{line}\n" for line in lines), end="")


def _pages_so_far(store: Store, job: str) -> Iterator[list[Event]]:
    after = "0"
    while page := store.events.read(job, after):
        yield page
        after = page[-1].id


def _line(event: Event, numbered: set[str]) -> str:
    """`numbered` names the steps that have many runs."""
    number = (event.run or "").split(".", 2)[2:]
    shown = [part for part in number if part != "0" or event.step in numbered]
    who = (event.step or "") + "".join(f"[{part}]" for part in shown)
    when = datetime.fromtimestamp(event.at).time().isoformat("milliseconds")[:-1]
    return f"{when}  {terminal.one_line(who):<14} {event.type} {_details(event)}".rstrip()


def _details(event: Event) -> str:
    data = dict(event.data)
    if event.type == "model.request.completed":
        counts = (f"{name}={n}" for name, n in data["usage"].items() if n and name != "total")
        return " ".join([data["kind"], *counts, terminal.dollars(data["usd"])])
    if event.type == "cache.prefix" and "prefix" in data:
        data["prefix"] = data["prefix"][:HASH_CHARS]
    if isinstance(usage := data.pop("usage", None), dict) and "usd" in usage:
        data["usd"] = usage["usd"]
    shown = {
        name: f"{value:.4f}" if isinstance(value, float) else _as_json(value)
        for name, value in data.items()
        if value not in (None, {}, [])
    }
    return " ".join(f"{name}={shorten(value, 300)}" for name, value in shown.items())
