"""The client, jobs and sessions for asyncio. Each method runs its namesake on a thread."""

from __future__ import annotations

import asyncio
import functools
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.history import Message
from warmfront.orchestrator.client.items import FinishedItem
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.results import Result
from warmfront.orchestrator.client.session import Session
from warmfront.orchestrator.client.submission import JobOptions, MessageOptions
from warmfront.orchestrator.client.threads import in_thread, start
from warmfront.shared.definitions.agent import Agent, Output
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import JobStatus

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class _Over(Generic[S]):
    def __init__(self, opening: Future[S]) -> None:
        self._opening = opening

    async def _opened(self) -> S:
        if not self._opening.done():
            await asyncio.shield(asyncio.wrap_future(self._opening))
        return self._opening.result()


def _ready(value: S) -> Future[S]:
    future: Future[S] = Future()
    future.set_result(value)
    return future


def _threaded(
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[_Over[S], P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: _Over[S], /, *arguments: P.args, **keywords: P.kwargs) -> R:
        return await in_thread(method, await self._opened(), *arguments, **keywords)

    return call


class AsyncJob(_Over[Job[Any]], Generic[Output]):
    def __init__(self, job: Job[Output]) -> None:
        super().__init__(_ready(job))
        self._job, self.id = job, job.id

    def __repr__(self) -> str:
        return f"AsyncJob({self.id!r})"

    def __await__(self) -> Generator[Any, None, Result[Output]]:
        return self.result().__await__()

    async def result(self, timeout: float | None = None) -> Result[Output]:
        return await self._job.result_async(timeout)

    def events(self, after: str = "0", timeout: float | None = None) -> AsyncIterator[Event]:
        return self._job.events_async(after, timeout)

    def items(
        self, step: str | None = None, after: str = "0", timeout: float | None = None
    ) -> AsyncIterator[FinishedItem]:
        return self._job.items_async(step, after, timeout)

    async def wait(self, timeout: float | None = None) -> JobStatus:
        return await self._job.wait_async(timeout)

    async def status(self) -> JobStatus:
        return (await self.info()).status

    async def resume(
        self,
        definition: Agent | Pipeline | None = None,
        *,
        budget: Budget | None = None,
        finish_within_seconds: float | None = None,
        repeat_interrupted: bool = False,
    ) -> Self:
        await in_thread(
            self._job.resume,
            definition,
            budget=budget,
            finish_within_seconds=finish_within_seconds,
            repeat_interrupted=repeat_interrupted,
        )
        return self

    approvals = _threaded(Job.approvals)
    approve = _threaded(Job.approve)
    batches = _threaded(Job.batches)
    cancel = _threaded(Job.cancel)
    decisions = _threaded(Job.decisions)
    delete = _threaded(Job.delete)
    info = _threaded(Job.info)
    reject = _threaded(Job.reject)
    report = _threaded(Job.report)
    snapshot = _threaded(Job.snapshot)
    transcript = _threaded(Job.transcript)
    wait_until_batched = _threaded(Job.wait_until_batched)


class AsyncSession(_Over[Session[Any]], Generic[Output]):
    """It can be used at once. Awaiting it first raises any error in its arguments."""

    def __init__(self, id: str, opening: Future[Session[Output]]) -> None:
        super().__init__(opening)
        self.id = id

    def __repr__(self) -> str:
        return f"AsyncSession({self.id!r})"

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._opened().__await__()
        return self

    async def send(
        self, text: str, *, interrupt: bool = False, **options: Unpack[MessageOptions]
    ) -> AsyncJob[Output]:
        session = await self._opened()
        return AsyncJob(await in_thread(session.send, text, interrupt=interrupt, **options))

    async def fork(
        self, id: str | None = None, *, before: AsyncJob[Any] | Message | str | None = None
    ) -> AsyncSession[Output]:
        turn = before.id if isinstance(before, AsyncJob) else before
        forking = start((await self._opened()).fork, id, before=turn)
        return AsyncSession((await asyncio.wrap_future(forking)).id, forking)

    close = _threaded(Session.close)
    delete = _threaded(Session.delete)
    exists = _threaded(Session.exists)
    export = _threaded(Session.export)
    history = _threaded(Session.history)
    idle = _threaded(Session.idle)
    job_ids = _threaded(Session.job_ids)
    prompt = _threaded(Session.prompt)
    trace = _threaded(Session.trace)
    usage = _threaded(Session.usage)


class AsyncClient(_Over[Client]):
    """Takes what `Client` does, and connects in the background."""

    def __init__(self, **options: Any) -> None:
        super().__init__(start(Client, **options))

    @classmethod
    def over(cls, client: Client) -> Self:
        """For a program that has a `Client` already. Closing either closes both."""
        made = cls.__new__(cls)
        _Over.__init__(made, _ready(client))
        return made

    async def __aenter__(self) -> Self:
        await self._opened()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def run(
        self, agent: Agent[Output], task: str, **options: Unpack[MessageOptions]
    ) -> AsyncJob[Output]:
        client = await self._opened()
        return AsyncJob(await in_thread(lambda: client.run(agent, task, **options)))

    async def submit(
        self,
        pipeline: Pipeline,
        inputs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> AsyncJob:
        return AsyncJob(await in_thread((await self._opened()).submit, pipeline, inputs, **options))

    async def job(
        self, id: str, definition: Agent[Output] | Pipeline | None = None
    ) -> AsyncJob[Output]:
        return AsyncJob(await in_thread((await self._opened()).job, id, definition))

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
    ) -> AsyncSession[Output]:
        name = uuid.uuid4().hex if id is None else id
        opening = start(
            lambda: self._opening.result().session(
                agent,
                name,
                history=history,
                append_instructions=append_instructions,
                allowed_tools=allowed_tools,
                repin=repin,
                **defaults,
            )
        )
        return AsyncSession(name, opening)

    approvals = _threaded(Client.approvals)
    budgets = _threaded(Client.budgets)
    close = _threaded(Client.close)
    estimate = _threaded(Client.estimate)
    jobs = _threaded(Client.jobs)
    audit = _threaded(Client.audit)
    run_due = _threaded(Client.run_due)
    sessions = _threaded(Client.sessions)
    spending = _threaded(Client.spending)
    usage = _threaded(Client.usage)
