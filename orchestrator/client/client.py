"""The client: submits jobs to a cluster, or to a worker of its own."""

from __future__ import annotations

import importlib
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self, Unpack, get_args

from warmfront.orchestrator.audit.auditor import Auditor
from warmfront.orchestrator.audit.report import Audit
from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.client.filters import checked_labels, checked_page
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.session import Session
from warmfront.orchestrator.client.spending import SpendingFilters, spending_query
from warmfront.orchestrator.client.submission import (
    CheckedJobOptions,
    CheckedMessageOptions,
    JobOptions,
    MessageOptions,
    Submission,
    checked,
    checked_tools,
    name_of,
    over_defaults,
)
from warmfront.orchestrator.client.submitter import Submitter
from warmfront.orchestrator.embedded.adoption import Adoption, require_same
from warmfront.orchestrator.embedded.redis import PrivateRedis
from warmfront.orchestrator.embedded.worker import Embedded
from warmfront.orchestrator.estimate.request import EstimateOptions
from warmfront.orchestrator.estimate.results import Estimate
from warmfront.orchestrator.graph.checks import check
from warmfront.orchestrator.pipeline.cascades import require_prices
from warmfront.orchestrator.pipeline.plan import encode_pipeline
from warmfront.shared.celery.dispatcher import RUN_DUE
from warmfront.shared.definitions.agent import Agent, Output
from warmfront.shared.definitions.budget import Tenant
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records import documents
from warmfront.shared.records.jobs import Approval, JobStatus, Setup
from warmfront.shared.records.spending import Spending
from warmfront.shared.records.usage import Usage
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.browse import SessionRecord
from warmfront.shared.store.budgets import BudgetUse
from warmfront.shared.store.jobs import JobRecord, index_names
from warmfront.shared.store.sessions import session_index_names
from warmfront.shared.text import checked_name, well_formed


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
                self._backend = Backend(self.settings, server.url, queue, clock)
                resources.callback(self._backend.close)
                self._backend.store.db.revive = server.ensure_running
                self._embedded = Embedded(self._backend, mcp_servers)
                resources.callback(self._embedded.close)
            self._submitter = Submitter(self._backend, self._embedded)
            resources.callback(self._submitter.screener.close)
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

    def run(
        self, agent: Agent[Output], task: str, **options: Unpack[MessageOptions]
    ) -> Job[Output]:
        """One task, in a session that ends with it."""
        return self._submitter.ask(agent, task, options, None, Setup())

    def session(
        self,
        agent: Agent[Output] | None = None,
        id: str | None = None,
        *,
        history: Sequence[Any] | None = None,
        append_instructions: str = "",
        allowed_tools: Sequence[str | Tool] | None = None,
        repin: bool = False,
        **defaults: Unpack[MessageOptions],
    ) -> Session[Output]:
        """Begin a conversation, or go on with the one that has this id. With no agent, read it.

        A session keeps the instructions and tools that it began with, unless `repin` is set.
        `defaults` are options for each of its messages. `history` is a list of Anthropic's or
        OpenAI's messages for a new session to begin with.
        """
        name = uuid.uuid4().hex if id is None else checked_name(id, "A session's id")
        allowed = None if allowed_tools is None else checked_tools(allowed_tools, agent)
        setup = Setup(appended=well_formed(append_instructions), allowed_tools=allowed, repin=repin)
        valid = checked(CheckedMessageOptions, defaults)
        speaker = agent.name if isinstance(agent, Agent) and not repin else None

        def handle(name: str) -> Session[Output]:
            def send(text: str, options: MessageOptions, interrupt: bool) -> Job[Output]:
                if agent is None:
                    raise InvalidRequest("Open the session with an agent to send to it.")
                given = over_defaults(defaults, options)
                return self._submitter.ask(
                    agent, text, given, name, setup, interrupt=interrupt, labels=valid.labels
                )

            tenant = name_of(valid.tenant) if valid.tenant else None
            return Session(name, self.store, send, handle, tenant, speaker)

        session = handle(name)
        if history is not None:
            session.exists()  # Raises if it is another's.
            self._submitter.import_history(agent, name, history, valid)
        return session

    def submit(
        self,
        pipeline: Pipeline,
        inputs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        if not isinstance(pipeline, Pipeline):
            raise InvalidRequest("submit takes a Pipeline. Use run for an Agent.")
        if not isinstance(inputs, Mapping | None):
            raise InvalidRequest(f"The inputs are a mapping by name, not {type(inputs).__name__}.")
        encoder = documents.Encoder("the inputs")
        data = encoder.encode(dict(inputs or {}))
        check(pipeline, values := documents.decode(data))
        require_prices(pipeline, self._backend.waves.catalogue)
        submission = Submission(self._backend, checked(CheckedJobOptions, options), None)
        blobs = {
            "pipeline": submission.hold(encode_pipeline(pipeline, submission.hold_agent)),
            "inputs": submission.hold(data),
        }
        for document in encoder.blobs.values():
            submission.hold(document)
        with self._submitter.submitting(submission, pipeline) as job:
            submission.store("pipeline", pipeline, values, (), **blobs)
        self._backend.waves.begin(job.id, pipeline, self._backend.queue)
        return job

    def estimate(
        self,
        definition: Agent | Pipeline,
        inputs: Mapping[str, Any] | str | None = None,
        **options: Unpack[EstimateOptions],
    ) -> Estimate:
        """The likely bill, now and by a due time. An agent takes its task in place of inputs."""
        from warmfront.orchestrator.estimate.bill import estimate

        return estimate(definition, inputs, options, self.settings, self.store)

    def job(self, id: str, definition: Agent[Output] | Pipeline | None = None) -> Job[Output]:
        """Raises `NotFound` if there is none.

        With the job's agent or pipeline, typed results are instances of their models, and an
        embedded client takes the job over if the process that began it has ended.
        """
        record = self.store.jobs.get(checked_name(id, "A job's id"))
        require_same(record, definition)
        adoption = Adoption(self._backend, self._embedded, id, definition)
        if definition:
            adoption.rescue()
        return Job(id, self._backend, adoption)

    def jobs(
        self,
        *,
        status: JobStatus | None = None,
        tenant: str | Tenant | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[JobRecord]:
        """Newest first. `running` includes the jobs that are `waiting`."""
        if status is not None and status not in (known := get_args(JobStatus)):
            raise InvalidRequest(f"A job's status is one of {', '.join(known)}, not {status!r}.")
        indexes = index_names(None if tenant is None else name_of(tenant), checked_labels(labels))
        indexes += [f"status={status}"] if status else []
        return self.store.jobs.records(
            self.store.jobs.newest(indexes, *checked_page(limit, offset))
        )

    def sessions(
        self,
        *,
        tenant: str | Tenant | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[SessionRecord]:
        """Conversations, the last used first. Their labels are those of `session(labels=...)`."""
        owner = None if tenant is None else name_of(tenant)
        indexes = session_index_names(owner, checked_labels(labels))
        page = self.store.lists.page(indexes or ["sessions"], *checked_page(limit, offset))
        return self.store.browser.sessions(page)

    def approvals(self, limit: int = 1000) -> list[Approval]:
        """What waits for a person, in the newest jobs that wait."""
        waiting = self.store.jobs.newest(["status=waiting"], *checked_page(limit))
        return [approval for job in waiting for approval in self.store.jobs.approvals(job)]

    def usage(
        self, *, tenant: str | Tenant | None = None, agent: str | Agent | None = None
    ) -> Usage:
        """All that the deployment, a tenant or an agent has spent, deleted jobs included."""
        books = self.store.ledger
        if tenant is not None and agent is not None:
            raise InvalidRequest("Usage is kept by tenant or by agent, not by both.")
        if tenant is not None:
            return ledger.total(books.tenant(name_of(tenant)))
        return ledger.total(books.deployment() if agent is None else books.agent(name_of(agent)))

    def spending(
        self, by: str | Sequence[str] = (), **filters: Unpack[SpendingFilters]
    ) -> list[Spending]:
        """What was spent, deleted jobs included: in order of time, and then dearest first.

        `by` is any of hour, day, month, tenant, agent, pipeline, model, tier, kind, `label:NAME`
        for one label's values, and `label` for each NAME=VALUE.
        """
        return self.store.spending.query(spending_query(by, filters, self.store.clock()))

    def budgets(self) -> list[BudgetUse]:
        """Spending against the hourly and daily caps."""
        return self.store.budgets.in_use()

    def audit(
        self,
        sessions: str | Sequence[str],
        *,
        budget_usd: float,
        steps: int = 50,
        judge: str | None = None,
        seed: int = 0,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> Audit:
        """Ask the model whether editing changed its actions in these sessions. No tool runs."""

        def submit(agent: Agent, text: str, setup: Setup) -> Job:
            return self._submitter.ask(agent, text, {}, None, setup)

        catalogue = self._backend.waves.catalogue
        auditor = Auditor(self.store, catalogue, submit, budget_usd, judge, seed)
        return auditor.audit(
            [sessions] if isinstance(sessions, str) else sessions, steps, on_progress
        )

    def run_due(self) -> None:
        """Do the timed work that is due, such as keep-alive pings, and wait for it."""
        if self._embedded:
            return self._embedded.run_due()
        done, workers = uuid.uuid4().hex, self.store.workers
        self._backend.app.send_task(RUN_DUE, (done,), ignore_result=True)
        while workers.live(self._backend.queue) and not workers.wait_for_signal(done, 1):
            pass
