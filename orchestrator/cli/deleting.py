"""`delete`: removes jobs or sessions, once every id is known and the user has agreed."""

from __future__ import annotations

from collections.abc import Sequence

import typer

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.lookup import find_job, find_session
from warmfront.orchestrator.client.client import Client
from warmfront.shared.errors import InvalidRequest


def delete_all(ids: Sequence[str], *, are_sessions: bool, yes: bool, as_json: bool) -> None:
    with Client() as client:
        found = (find_session(client, id) if are_sessions else find_job(client, id) for id in ids)
        doomed = {one.id: one for one in found}
        what = terminal.counted(len(doomed), "session" if are_sessions else "job")
        if not yes:
            if not terminal.can_ask():
                raise InvalidRequest(f"This would delete {what} for good. Pass --yes to do it.")
            typer.confirm(f"Delete {what} for good, cancelling what runs?", abort=True, err=True)
        for one in doomed.values():
            one.delete()
    if as_json:
        terminal.say_json({"deleted": list(doomed)})
    else:
        terminal.say(f"Deleted {what}.")
