"""`archive`: moves what is due, with no worker."""

from __future__ import annotations

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.client.client import Client
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.store.mover import Policy


def move_now(*, everything: bool, relink: bool, as_json: bool) -> None:
    with Client() as client:
        store, policy = client.store, Policy.of(client.settings)
        if store.archive is None:
            raise InvalidRequest("There is no archive. Set WARMFRONT_DATABASE_URL.")
        store.link.catch_up(anew=relink)
        store.events.pack_ended(after_ms=0)
        moved = store.mover.move_due(policy._replace(after_seconds=0) if everything else policy)
        jobs, sessions = store.lists.live_sizes(["all", "sessions"])
    if as_json:
        return terminal.say_json({"moved": moved, "in_redis": {"jobs": jobs, "sessions": sessions}})
    left = f"{terminal.counted(jobs, 'job')} and {terminal.counted(sessions, 'session')}"
    terminal.say(f"Moved {moved:,} to the archive. Redis holds {left}.")
