"""Starts a client's work: a message as a run, a history as a session, and any job's worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.client.importing import digest_of, log_of, read_history
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.screening import Screener
from warmfront.orchestrator.client.submission import (
    CheckedJobOptions,
    CheckedMessageOptions,
    Submission,
    checked,
)
from warmfront.orchestrator.embedded.adoption import Adoption
from warmfront.orchestrator.embedded.worker import Embedded
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.jobs import RunSpec, Setup, run_id
from warmfront.shared.store.sessions import SessionOwner


class Submitter:
    def __init__(self, backend: Backend, embedded: Embedded | None) -> None:
        self._backend, self._embedded = backend, embedded
        self.screener = Screener()

    def ask(
        self,
        agent: Agent,
        text: str,
        options: Mapping[str, Any],
        session: str | None,
        setup: Setup,
        *,
        interrupt: bool = False,
        labels: Mapping[str, str] | None = None,
    ) -> Job:
        if not isinstance(agent, Agent):
            raise InvalidRequest("run and session take an Agent. Use submit for a Pipeline.")
        valid = checked(CheckedMessageOptions, options)
        submission = Submission(self._backend, valid, session, repin=setup.repin)
        name, runs = run_id(submission.id, 0, 0), self._backend.store.runs
        sent = submission.ask(text, valid)
        ask = self.screener.message(agent, lambda: submission.context(agent), sent)
        submission.release(media.ref for media in sent.media if ask.blocked)
        run = RunSpec(
            id=name,
            job=submission.id,
            step=agent.name,
            session=session or name,
            agent=submission.hold_agent(agent),
            agent_name=agent.name,
            code=("0",),
            ask=ask,
            setup=setup,
            follow_up="person" if session else "nothing",
        )
        ops = [runs.create(run), runs.start(run.job, 0, range(1))]
        if session:
            sessions = self._backend.store.sessions
            ops = [
                sessions.list_as_used(session, submission.party[0], labels or {}),
                *([sessions.interrupt(session, run.job)] if interrupt and not ask.blocked else []),
                *ops,
                sessions.tell_queue(session, newest=True),
            ]
        with self.submitting(submission, agent, session) as job:
            submission.store("turn" if session else "task", agent, sent, ops)
        return job

    def import_history(
        self, agent: Agent | None, session: str, history: Sequence[Any], options: CheckedJobOptions
    ) -> None:
        if not (given := read_history(history)):
            return
        if not isinstance(agent, Agent):
            raise InvalidRequest("A session that begins with a history needs its agent.")
        sessions, origin = self._backend.store.sessions, digest_of(given)
        if sessions.began_with(session, origin):
            return
        submission = Submission(self._backend, options, session)
        messages = self.screener.history(agent, lambda: submission.context(agent), given)
        for attachment in (one for message in messages for one in message.attachments):
            submission.hold(attachment.data)
        tenant, caps = submission.party
        screened = tuple(hook.name for hook in agent.hooks if hook.on == "message")
        log = list(log_of(messages, self._backend.store.clock(), screened))
        contents = [*submission.contents(), sessions.list_as_used(session, tenant, options.labels)]
        party = SessionOwner(tenant, agent.name, caps)
        sessions.create(session, party, self._backend.owner, origin, log, contents)

    @contextmanager
    def submitting(
        self, submission: Submission, definition: Agent | Pipeline, session: str | None = None
    ) -> Iterator[Job]:
        """The job is stored inside. A repeat may be refused, so it brings no functions before."""
        adoption = Adoption(self._backend, self._embedded, submission.id, definition)
        repeat = submission.is_repeat
        if not repeat:
            adoption.take()
        yield Job(submission.id, self._backend, adoption)
        if repeat or session:
            adoption.rescue()
