"""A handle on a submitted job, and waiting for it."""

from __future__ import annotations

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from itertools import islice
from typing import Any, Generic, Self

from msgspec import structs

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.client.batches import BatchWatch
from warmfront.orchestrator.client.decisions import approved, rejected
from warmfront.orchestrator.client.history import Message, transcript
from warmfront.orchestrator.client.items import AT_ONCE, FinishedItem, ItemReader
from warmfront.orchestrator.client.results import Report, Result, read_report, read_result
from warmfront.orchestrator.client.resume import changed_settings
from warmfront.orchestrator.client.submission import CheckedJobOptions, checked
from warmfront.orchestrator.client.threads import in_thread
from warmfront.orchestrator.embedded.adoption import Adoption, require_same
from warmfront.shared.definitions.agent import Agent, Output
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import Failure, InvalidRequest, NotFound, WaitTimeout, error_for
from warmfront.shared.records.batches import BatchProgress
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import Approval, Decision, JobStatus, run_id
from warmfront.shared.scopes import Stop, changes_for_resume
from warmfront.shared.store import Store
from warmfront.shared.store.jobs import JobRecord

LOOK_UP_SECONDS = 2.0
BATCH_LOOK_SECONDS = 0.1

logger = logging.getLogger("warmfront")


class JobWait:
    """One wait for a job: its time limit, and the warning that it gives once."""

    def __init__(self, adoption: Adoption, timeout: float | None) -> None:
        self._adoption, self._timeout, self._warned = adoption, timeout, False
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._look_at = min(self._deadline, time.monotonic() + LOOK_UP_SECONDS)

    @property
    def is_due(self) -> bool:
        """Whether it is time for `nothing_came`."""
        return time.monotonic() >= self._look_at

    def next_wait(self) -> float:
        return max(0.001, self._look_at - time.monotonic())

    async def until_moved(self, store: Store, after: str | None) -> None:
        """Until the job has ended or has an event after this one, or `is_due`."""
        with store.watcher.watching(self._adoption.job, after) as moved:
            await asyncio.wait([asyncio.wrap_future(moved)], timeout=self.next_wait())

    def nothing_came(self) -> str | None:
        """Raises `WaitTimeout` when time is up. Returns the news that the job has no worker."""
        adoption = self._adoption
        adoption.stop_if_overdue()
        missing, now = adoption.missing_worker(), time.monotonic()
        if now > self._look_at + LOOK_UP_SECONDS:
            missing = None  # Redis may have been away, and the workers need a moment to return.
        self._look_at = min(self._deadline, now + LOOK_UP_SECONDS)
        if now >= self._deadline and (record := adoption.record()).ended_at is None:
            state = f"Job {adoption.job} is still {record.status} after {self._timeout:g} s."
            raise WaitTimeout(f"{state} {missing or adoption.approval_ahead()}".strip())
        news, self._warned = None if self._warned else missing, bool(missing)
        if news:
            logger.warning("%s", news)
        return news


LAST_EVENTS = ("job.succeeded", "job.failed", "job.cancelled")
_EVENT_ID = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?")


class Job(Generic[Output]):
    def __init__(self, id: str, backend: Backend, adoption: Adoption) -> None:
        self.id = id
        self._backend, self._store, self._adoption = backend, backend.store, adoption
        self._waited_through = "0"

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def info(self) -> JobRecord:
        """Its name, labels, status, times and spending, without its outputs."""
        return self._store.jobs.get(self.id)

    @property
    def status(self) -> JobStatus:
        return self.info().status

    def result(self, timeout: float | None = None) -> Result[Output]:
        """Waits for the end. Raises a `JobFailed` unless it succeeded, or `WaitTimeout`."""
        wait = JobWait(self._adoption, timeout)
        while True:
            if self._store.jobs.wait(self.id, wait.next_wait()) and (result := self._final()):
                return result
            wait.nothing_came()

    async def result_async(self, timeout: float | None = None) -> Result[Output]:
        """What `await job` does. It holds no thread, however many jobs are awaited at once."""
        wait = JobWait(self._adoption, timeout)
        while True:
            await wait.until_moved(self._store, None)
            ended = await in_thread(self._store.jobs.has_ended, self.id)
            if ended and (result := await in_thread(self._final)):
                return result
            if wait.is_due:
                await in_thread(wait.nothing_came)

    def __await__(self) -> Generator[Any, None, Result[Output]]:
        return self.result_async().__await__()

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Until it has ended, or is `waiting` for a person. Raises only `WaitTimeout`."""
        if self.info().status == "running":
            for event in self.events(self._waited_through, timeout):
                if self._may_wait_after(event) and self.status == "waiting":
                    return "waiting"
        return self.status

    async def wait_async(self, timeout: float | None = None) -> JobStatus:
        if (await in_thread(self.info)).status == "running":
            async for event in self.events_async(self._waited_through, timeout):
                if self._may_wait_after(event) and (await in_thread(self.info)).status == "waiting":
                    return "waiting"
        return (await in_thread(self.info)).status

    def _may_wait_after(self, event: Event) -> bool:
        self._waited_through = event.id
        return event.type == "approval.requested"

    def _final(self) -> Result | None:
        """Returns `None` if the job has been resumed meanwhile."""
        result = self.snapshot()
        if result.failure:
            raise error_for(result.failure, result)
        return result if result.status == "succeeded" else None

    def snapshot(self) -> Result[Output]:
        """What it has produced so far, whatever its status."""
        return read_result(self._store, self.info(), self._adoption.definition)

    def report(self) -> Report:
        return read_report(self._store, self.info())

    def transcript(self, step: str | None = None, item: int = 0) -> list[Message]:
        """Its own messages. Of a pipeline, those of one step, or of one item or turn of that."""
        spec, index, number = self.info().spec, 0, item
        if spec.kind == "pipeline":
            if step is None or step not in (steps := self._store.jobs.steps(self.id)):
                names = ", ".join(self._store.jobs.steps(self.id))
                raise InvalidRequest(f"Name one of the steps of job {self.id}: {names}.")
            state = steps[step]
            is_listed = 0 <= item < state.runs
            index, number = state.index, state.number(item) if is_listed else state.all_runs
        for run in self._store.runs.records([run_id(self.id, index, number)]):
            return transcript(self._store, run.spec.session, run.spec.id)
        raise NotFound(f"Job {self.id} has no run {item!r} of {step or spec.name!r}.")

    def events(self, after: str = "0", timeout: float | None = None) -> Iterator[Event]:
        """From the start, or after an event's id, and then live until the job ends."""
        for page in self._pages(after, JobWait(self._adoption, timeout), blocking=True):
            yield from page

    async def events_async(
        self, after: str = "0", timeout: float | None = None
    ) -> AsyncIterator[Event]:
        async for page in self._pages_async(after, timeout):
            for event in page:
                yield event

    def items(
        self, step: str | None = None, after: str = "0", timeout: float | None = None
    ) -> Iterator[FinishedItem]:
        """A map's items in the order that they end, from the start or after an item's `cursor`."""
        reader = self._item_reader(step)
        wait = JobWait(self._adoption, timeout)
        pages = self._pages(after, wait, blocking=True, is_done=lambda: reader.has_ended)
        return (item for page in pages for item in reader.items_in(page))

    async def items_async(
        self, step: str | None = None, after: str = "0", timeout: float | None = None
    ) -> AsyncIterator[FinishedItem]:
        reader = await in_thread(self._item_reader, step)
        async for page in self._pages_async(after, timeout, lambda: reader.has_ended):
            items = reader.items_in(page)
            while some := await in_thread(list, islice(items, AT_ONCE)):
                for item in some:
                    yield item

    def _item_reader(self, step: str | None) -> ItemReader:
        definition, spec = self._adoption.definition, self.info().spec
        if definition is None and spec.pipeline:
            definition = self._backend.waves.plan(spec.pipeline).pipeline
        return ItemReader(self._store, self.id, definition, step)

    async def _pages_async(
        self, after: str, timeout: float | None, is_done: Callable[[], bool] = bool
    ) -> AsyncIterator[list[Event]]:
        wait = JobWait(self._adoption, timeout)
        pages = self._pages(after, wait, blocking=False, is_done=is_done)
        while (page := await in_thread(next, pages, None)) is not None:
            yield page
            after = page[-1].id if page else after
            if not is_done():
                await wait.until_moved(self._store, after)

    def _pages(
        self, after: str, wait: JobWait, *, blocking: bool, is_done: Callable[[], bool] = bool
    ) -> Iterator[list[Event]]:
        """Once the job has ended or the reader `is_done`, only what is there already."""
        if not (isinstance(after, str) and _EVENT_ID.fullmatch(after)):
            raise InvalidRequest(f"{after!r} is not the id of an event.")
        jobs, ended = self._store.jobs, self.info().ended_at is not None
        while True:
            is_last = ended or is_done()
            seconds = wait.next_wait() if blocking and not is_last else 0
            page = self._store.events.read(self.id, after, seconds)
            if is_last and not page:
                return
            after = page[-1].id if page else after
            yield page
            if not page or any(event.type in LAST_EVENTS for event in page):
                ended = jobs.has_ended(self.id)
            if not ended and wait.is_due and (news := wait.nothing_came()):
                yield [Event("job.no_worker", time.time(), data={"message": news}, id=after)]

    def cancel(self) -> bool:
        """Whether it was running. Finished outputs stay, and it can be resumed."""
        spec = self.info().spec
        was_running = self._store.jobs.stop(spec.id, Failure("cancelled", "The job was cancelled."))
        if spec.due:
            self._adoption.tend_batches()
        return was_running

    def batches(self) -> list[BatchProgress]:
        """What it has in batches, and when each will be sent live if it has not ended."""
        return self._store.batches.of_job(self.id)

    def wait_until_batched(self, timeout: float | None = None) -> list[BatchProgress]:
        """Until it has ended or can only wait, so that an embedded script may exit."""
        wait, watch = JobWait(self._adoption, timeout), BatchWatch(self._store, self._adoption)
        self._adoption.tend_batches()
        while (batches := watch.look()) is None:
            self._store.jobs.wait(self.id, min(BATCH_LOOK_SECONDS, wait.next_wait()))
            if wait.is_due:
                wait.nothing_came()
        return batches

    def resume(
        self,
        definition: Agent | Pipeline | None = None,
        *,
        budget: Budget | None = None,
        finish_within_seconds: float | None = None,
        repeat_interrupted: bool = False,
    ) -> Self:
        """Run what is missing of a failed, cancelled or abandoned job.

        A cap that `budget` states replaces the one of that name which stopped the job, or else
        that of the job's agent or pipeline. `definition` is as for `client.job`, and its agents'
        models and other settings apply from here on. Unless it is given a new due time, it keeps
        the one that it had. A function that a crash cut off, and that is not idempotent, is called
        again only with `repeat_interrupted`.
        """
        record, backend = self.info(), self._backend
        require_same(record, definition)
        if not isinstance(budget, Budget | None):
            raise InvalidRequest(f"budget is a Budget, not a {type(budget).__name__}.")
        settings, due = record.spec.settings, record.spec.due
        if finish_within_seconds is not None:
            if not record.failure:
                raise InvalidRequest(
                    "Only a failed or cancelled job takes a new due time. "
                    "Cancel one that runs first, which keeps what it has finished."
                )
            given = checked(CheckedJobOptions, {"finish_within_seconds": finish_within_seconds})
            due = given.due(backend.clock(), record.spec.timeout_seconds)
        if definition and record.status != "succeeded":
            settings = changed_settings(backend, record.spec, definition)
        self._adoption.take(definition)
        if (spec := structs.replace(record.spec, settings=settings, due=due)) != record.spec:
            self._store.jobs.respecify(spec)
        stopped, jobs = self._cap_that_stopped(record), self._store.jobs
        caps = changes_for_resume(
            record.spec, record.changed_caps, stopped, budget, backend.settings.budget
        )
        if not jobs.reopen(record.spec, backend.queue, caps, repeat_interrupted=repeat_interrupted):
            jobs.adopt(self.id, backend.queue)
        self._adoption.rescue()
        return self

    def _cap_that_stopped(self, record: JobRecord) -> Stop | None:
        if record.failure is None or record.failure.kind != "budget":
            return None
        kind, cap, name = (record.failure.details[part] for part in ("scope", "cap", "name"))
        runs = self._store.runs.records([name] if kind == "run" else [])
        return Stop(kind, cap, next((run.spec.agent_name for run in runs), name))

    def approvals(self) -> list[Approval]:
        """What waits for a person now."""
        return self._store.jobs.approvals(self.id)

    def decisions(self) -> dict[str, Decision]:
        """Who decided what, by the approval's id."""
        return self._store.jobs.decisions(self.id)

    def approve(
        self,
        approval: Approval | str | None = None,
        note: str = "",
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """With one approval pending, it need not be named. `arguments` replace those of a call."""
        pending = self._pending(approval)
        self._decide(pending, approved(pending, note, by, arguments))

    def reject(
        self, approval: Approval | str | None = None, note: str = "", *, by: str | None = None
    ) -> None:
        """The model is told the note, if it was a tool call. A rejected step fails."""
        self._decide(self._pending(approval), rejected(note, by))

    def _decide(self, approval: Approval, decision: Decision) -> None:
        if not self._store.jobs.decide(approval, decision):
            raise NotFound(f"Job {self.id} has no approval {approval.id!r} pending.")

    def _pending(self, approval: Approval | str | None) -> Approval:
        wanted, pending = getattr(approval, "id", approval), self.approvals()
        matches = [one for one in pending if wanted in (None, one.id)]
        if len(matches) > 1:
            ids = ", ".join(one.id for one in matches)
            raise InvalidRequest(
                f"Job {self.id} has {len(matches)} approvals pending. Name one: {ids}"
            )
        if not matches:
            which = f"approval {wanted!r}" if wanted else "approval"
            raise NotFound(f"Job {self.info().spec.id} has no {which} pending.")
        return matches[0]

    def delete(self) -> None:
        """With its outputs, events and sessions. A chat's turn stays in the chat's history."""
        self.cancel()
        self._store.jobs.delete(self.id)
