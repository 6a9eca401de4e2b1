"""`chat`: a session with an agent, a message to a line."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence

from warmfront.orchestrator.cli import origin, terminal
from warmfront.orchestrator.cli.exits import Exit, exit_for_failure
from warmfront.orchestrator.cli.following import Follower, Manner, describe_pending
from warmfront.orchestrator.cli.lookup import job_json, stored_definition
from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.submission import MessageOptions
from warmfront.orchestrator.loaders.definitions import Loaded
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.events import Event

GOODBYES = ("/exit", "/quit")


def converse(
    file: str, apps: Sequence[str], id: str | None, tenant: str | None, *, as_json: bool
) -> Exit:
    loaded = origin.read_to_run(file, apps)
    if not isinstance(agent := loaded.definition, Agent):
        raise InvalidRequest(f"chat takes an agent, and {file} is a pipeline. Use run.")
    options = MessageOptions(labels=origin.labels_for(loaded, file, apps))
    if tenant:
        options["tenant"] = tenant
    with origin.client_for(loaded) as client:
        session, code = client.session(agent, id, **options), Exit.OK
        terminal.note(f"Session {session.id} with {agent.name}. Ctrl-D leaves it.", "dim")

        def turns() -> Iterator[Job]:
            session.exists()  # It refuses a session of another tenant or agent.
            # New messages would only queue behind a turn that was left unfinished.
            yield from map(client.job, client.store.sessions.open_jobs(session.id))
            yield from map(session.send, _messages())

        for job in turns():
            code = _turn(client, job, loaded, as_json)
            is_blocked = code and (failure := job.info().failure) and failure.kind == "blocked"
            if code == Exit.WAITING or (code and not is_blocked and not terminal.can_ask()):
                break
        if session.exists():
            usage = terminal.usage_line(session.usage())
            terminal.note(f"{usage}. To go on: --session {session.id}", "dim")
        return code


def _messages() -> Iterator[str]:
    is_typed = sys.stdin.isatty() and sys.stdout.isatty()
    if is_typed:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (it gives `input` editing and history)
    while True:
        try:
            line = input("> " if is_typed else "").strip()
        except (EOFError, KeyboardInterrupt) as end:
            if is_typed:
                terminal.say()
            elif isinstance(end, KeyboardInterrupt):
                raise
            return
        if line in GOODBYES:
            return
        if line:
            yield line


def _turn(client: Client, job: Job, loaded: Loaded, as_json: bool) -> Exit:
    def take_over() -> None:
        stored = stored_definition(client.store, job.info().spec)
        job.resume(origin.with_functions(stored, loaded))

    # A call that fails halfway is made again, so a script gets only the finished answer.
    stream = _Stream(shows_text=sys.stdout.isatty() and not as_json)
    try:
        Follower(client, job, Manner(as_json=as_json), take_over, stream.take).follow()
    except KeyboardInterrupt:
        job.cancel()
    stream.end_line()
    result = job.snapshot()
    if as_json:
        terminal.say(terminal.as_json(job_json(client, job, result), indent=None))
    elif result.status == "succeeded" and not stream.shows_text:
        terminal.say(result.text)
    if not as_json:
        terminal.note_sources(result.citations)
    if result.failure:
        terminal.note_failure(result.failure)
    elif result.status != "succeeded":
        terminal.note(describe_pending(job.approvals()), "yellow")
        return Exit.WAITING
    return exit_for_failure(result.failure)


class _Stream:
    def __init__(self, shows_text: bool) -> None:
        self.shows_text, self._in_line = shows_text, False

    def take(self, event: Event) -> None:
        if event.text and self.shows_text:
            terminal.say(event.text, end="")
            self._in_line = not event.text.endswith("\n")
        elif event.type.startswith("model.request."):
            self.end_line()
        if event.type == "tool.started":
            terminal.note(f"[using {event.data['tool']}]", "dim")
        elif event.type == "model.request.failed":
            terminal.note("[the call failed]", "dim")

    def end_line(self) -> None:
        if self._in_line:
            terminal.say()
        self._in_line = False
