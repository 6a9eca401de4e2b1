"""The client: submits jobs to a cluster, or to a worker of its own."""

from __future__ import annotations

import importlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, Unpack

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.embedded import Embedded
from warmfront.orchestrator.graph.order import check
from warmfront.orchestrator.job import Job
from warmfront.orchestrator.plan import cast_of, encode_pipeline
from warmfront.orchestrator.private_redis import PrivateRedis
from warmfront.orchestrator.requests import (
    CheckedJobOptions,
    CheckedMessageOptions,
    JobOptions,
    MessageOptions,
    Submission,
    checked,
    json_of,
)
from warmfront.orchestrator.session import Session
from warmfront.shared.agent import Agent
from warmfront.shared.celery_app import RUN_DUE
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.mcp import McpServer
from warmfront.shared.pipeline import Pipeline
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.budgets import BudgetUse
from warmfront.shared.store.jobs import JobRecord, index_names
from warmfront.shared.text import checked_name, well_formed
from warmfront.shared.usage import Usage
from warmfront.shared.work import Approval, JobStatus, RunSpec, Setup, run_id


class Client:
    """Keywords override the `WARMFRONT_*` settings. One client serves any number of threads."""

    def __init__(
        self,
        *,
        clock: Callable[[], float] | None = None,
        mcp_servers: Sequence[McpServer] = (),
        **settings: Any,
    ) -> None:
        self.settings = Settings.load(**settings)
        url, queue = self.settings.cluster_url, self.settings.queue
        if url and (clock or mcp_servers):
            raise InvalidRequest("clock and mcp_servers are for embedded mode, not for a cluster.")
        self._embedded: Embedded | None = None
        with ExitStack() as resources:
            if url:
                self._backend = Backend(self.settings, url, queue)
                resources.callback(self._backend.close)
            else:
                server = PrivateRedis(self.settings.home)
                resources.callback(server.close)
                queue = f"{queue}.{uuid.uuid4().hex[:12]}"
                self._backend = Backend(self.settings, server.url, queue, clock or time.time)
                resources.callback(self._backend.close)
                self._backend.store.db.revive = server.ensure_running
                self._embedded = Embedded(self._backend, mcp_servers)
                resources.callback(self._embedded.close)
            self._resources = resources.pop_all()
        if self._embedded:
            # These hooks run last first, so this one precedes that which joins the pool's threads.
            importlib.import_module("concurrent.futures.thread")
            threading._register_atexit(self._resources.close)  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop what this client started. Its unfinished jobs stay stored, and can be resumed."""
        self._resources.close()

    @property
    def store(self) -> Store:
        """The stored data itself, for the command line and the dashboard. Not a stable API."""
        return self._backend.store

    def run(self, agent: Agent, task: str, **options: Unpack[MessageOptions]) -> Job:
        """One task, in a session that ends with it."""
        return self._ask(agent, task, options, None, Setup())

    def session(
        self,
        agent: Agent | None = None,
        id: str | None = None,
        *,
        append_instructions: str = "",
        allowed_tools: Sequence[str] | None = None,
        repin: bool = False,
        **defaults: Unpack[MessageOptions],
    ) -> Session:
        """Begin a conversation, or go on with the one that has this id. With no agent, read it.

        A session keeps the instructions and tools that it began with, unless `repin` is set.
        `defaults` are options for each of its messages.
        """
        name = uuid.uuid4().hex if id is None else checked_name(id, "A session's id")
        allowed = None if allowed_tools is None else tuple(sorted(set(allowed_tools)))
        known = [tool.name for tool in agent.tools] if agent and not agent.mcp_servers else None
        for tool in allowed or ():
            if known is not None and tool not in known:
                raise InvalidRequest(f"The agent has no tool {tool!r}.{did_you_mean(tool, known)}")
        setup = Setup(appended=well_formed(append_instructions), allowed_tools=allowed, repin=repin)

        def send(text: str, options: MessageOptions) -> Job:
            if agent is None:
                raise InvalidRequest("Open the session with an agent to send to it.")
            return self._ask(agent, text, {**defaults, **options}, name, setup)

        return Session(name, self.store, send)

    def submit(
        self,
        pipeline: Pipeline,
        inputs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        if not isinstance(pipeline, Pipeline):
            raise InvalidRequest("submit takes a Pipeline. Use run for an Agent.")
        data = json_of("the inputs", dict(inputs or {}))
        check(pipeline, json.loads(data))
        job = Submission(self._backend, checked(CheckedJobOptions, options), None)
        blobs = {
            "pipeline": job.hold(encode_pipeline(pipeline, job.hold_agent)),
            "inputs": job.hold(data),
        }
        if self._embedded:
            self._embedded.take(job.id, cast_of(pipeline))
        job.store("pipeline", pipeline, blobs["inputs"], (), **blobs)
        self._take_over([job.id] if "idempotency_key" in options else [])
        self._backend.waves.advance(job.id)
        return Job(job.id, self._backend, self._embedded, pipeline)

    def job(self, id: str) -> Job:
        """Raises `NotFound` if there is none."""
        self.store.jobs.get(checked_name(id, "A job's id"))
        return Job(id, self._backend, self._embedded)

    def jobs(
        self,
        *,
        status: JobStatus | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[JobRecord]:
        """Newest first."""
        indexes = [*index_names(tenant, labels or {}), *([f"status={status}"] if status else [])]
        return self.store.jobs.records(self.store.jobs.newest(indexes, limit, offset))

    def approvals(self, limit: int = 1000) -> list[Approval]:
        """What waits for a person, in the newest jobs that wait."""
        waiting = self.store.jobs.newest(["status=waiting"], limit)
        return [approval for job in waiting for approval in self.store.jobs.approvals(job)]

    def usage(self, *, tenant: str | None = None, agent: str | None = None) -> Usage:
        """All that the deployment, a tenant or an agent has spent, deleted jobs included."""
        books = self.store.ledger
        if tenant and agent:
            raise InvalidRequest("Usage is kept by tenant or by agent, not by both.")
        spent = (
            books.tenant(tenant) if tenant else books.agent(agent) if agent else books.deployment()
        )
        return ledger.total(spent)

    def budgets(self) -> list[BudgetUse]:
        """Spending against the hourly and daily caps."""
        return self.store.budgets.in_use()

    def run_due(self) -> None:
        """Do the timed work that is due, such as keep-alive pings, and wait for it."""
        if self._embedded:
            return self._embedded.run_due()
        done, workers = uuid.uuid4().hex, self.store.workers
        self._backend.app.send_task(RUN_DUE, (done,), ignore_result=True)
        while workers.live(self._backend.queue) and not workers.wait_for_signal(done, 1):
            pass

    def _ask(
        self, agent: Agent, text: str, options: Mapping[str, Any], session: str | None, setup: Setup
    ) -> Job:
        if not isinstance(agent, Agent):
            raise InvalidRequest("run and session take an Agent. Use submit for a Pipeline.")
        valid = checked(CheckedMessageOptions, options)
        job = Submission(self._backend, valid, session)
        name, runs = run_id(job.id, 0, 0), self.store.runs
        run = RunSpec(
            id=name,
            job=job.id,
            step=agent.name,
            session=session or name,
            agent=job.hold_agent(agent),
            agent_name=agent.name,
            code=("0",),
            ask=job.ask(text, valid),
            setup=setup,
            sequel="person" if session else "nothing",
        )
        if self._embedded:
            self._embedded.take(job.id, [agent])
        ops = [runs.create(run), runs.start(job.id, 0, range(1))]
        job.store("turn" if session else "task", agent, run.ask, ops)
        if self._embedded and (session or valid.idempotency_key):
            earlier = self.store.sessions.open_jobs(run.session)
            self._take_over(
                [other for other in earlier if other != job.id or valid.idempotency_key], agent
            )
        return Job(job.id, self._backend, self._embedded, agent)

    def _take_over(self, jobs: Sequence[str], agent: Agent | None = None) -> None:
        """Jobs that a script left unfinished would otherwise wait for it for ever."""
        if self._embedded is None:
            return
        for job in jobs:
            if agent:
                self._embedded.offer(job, [agent])
            self._embedded.adopt(job)
