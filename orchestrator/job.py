"""A handle on a submitted job."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncIterator, Generator, Iterator
from typing import Any

from msgspec import structs

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.custody import Custody, require_same
from warmfront.orchestrator.patience import Patience
from warmfront.orchestrator.results import Report, Result, read_report, read_result
from warmfront.orchestrator.resuming import changed_settings
from warmfront.shared.agent import Agent
from warmfront.shared.budget import Budget
from warmfront.shared.errors import Failure, InvalidRequest, NotFound, error_for
from warmfront.shared.events import Event
from warmfront.shared.pipeline import Pipeline
from warmfront.shared.scopes import Stop, changes_for_resume
from warmfront.shared.store.jobs import JobRecord
from warmfront.shared.text import well_formed
from warmfront.shared.work import Approval, Decision, JobStatus

LAST_EVENTS = ("job.succeeded", "job.failed", "job.cancelled")
_EVENT_ID = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?")


class Job:
    def __init__(self, id: str, backend: Backend, custody: Custody) -> None:
        self.id = id
        self._backend, self._store, self._custody = backend, backend.store, custody
        self._waited_through = "0"

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def info(self) -> JobRecord:
        """Its name, labels, status, times and spending, without its outputs."""
        return self._store.jobs.get(self.id)

    @property
    def status(self) -> JobStatus:
        return self.info().status

    def result(self, timeout: float | None = None) -> Result:
        """Waits for the end. Raises a `JobFailed` unless it succeeded, or `WaitTimeout`."""
        patience = Patience(self._custody, timeout)
        while True:
            if self._store.jobs.wait(self.id, patience.next_wait()) and (result := self._final()):
                return result
            patience.nothing_came()

    async def result_async(self, timeout: float | None = None) -> Result:
        """What `await job` does. It holds no thread, however many jobs are awaited at once."""
        patience = Patience(self._custody, timeout)
        while True:
            ended = await asyncio.to_thread(self._store.jobs.has_ended, self.id)
            if ended and (result := await asyncio.to_thread(self._final)):
                return result
            await patience.pause()
            if patience.is_due:
                await asyncio.to_thread(patience.nothing_came)

    def __await__(self) -> Generator[Any, None, Result]:
        return self.result_async().__await__()

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Until it has ended, or is `waiting` for a person. Raises only `WaitTimeout`."""
        if self.info().status == "running":
            for event in self.events(self._waited_through, timeout):
                self._waited_through = event.id
                if event.type == "approval.requested" and self.status == "waiting":
                    return "waiting"
        return self.status

    def _final(self) -> Result | None:
        """Nothing, if it has been resumed meanwhile."""
        result = self.snapshot()
        if result.failure:
            raise error_for(result.failure, result)
        return result if result.status == "succeeded" else None

    def snapshot(self) -> Result:
        """What it has produced so far, whatever its status."""
        return read_result(self._store, self.info(), self._custody.definition)

    def report(self) -> Report:
        return read_report(self._store, self.info())

    def events(self, after: str = "0", timeout: float | None = None) -> Iterator[Event]:
        """From the start, or after an event's id, and then live until the job ends."""
        for page in self._pages(after, Patience(self._custody, timeout), blocking=True):
            yield from page

    async def events_async(
        self, after: str = "0", timeout: float | None = None
    ) -> AsyncIterator[Event]:
        patience = Patience(self._custody, timeout)
        pages = self._pages(after, patience, blocking=False)
        while (page := await asyncio.to_thread(next, pages, None)) is not None:
            for event in page:
                yield event
            await patience.pause(afresh=bool(page))

    def _pages(self, after: str, patience: Patience, *, blocking: bool) -> Iterator[list[Event]]:
        if not (isinstance(after, str) and _EVENT_ID.fullmatch(after)):
            raise InvalidRequest(f"{after!r} is not the id of an event.")
        jobs, ended = self._store.jobs, self.info().ended_at is not None
        while True:
            page = self._store.events.read(
                self.id, after, patience.next_wait() if blocking and not ended else 0
            )
            if ended and not page:
                return
            after = page[-1].id if page else after
            yield page
            if not page or any(event.type in LAST_EVENTS for event in page):
                ended = jobs.has_ended(self.id)
            if not ended and patience.is_due and (news := patience.nothing_came()):
                yield [Event("job.no_worker", time.time(), data={"message": news}, id=after)]

    def cancel(self) -> bool:
        """Whether it was running. Finished outputs stay, and it can be resumed."""
        return self._store.jobs.stop(
            self.info().spec.id, Failure("cancelled", "The job was cancelled.")
        )

    def resume(
        self, definition: Agent | Pipeline | None = None, *, budget: Budget | None = None
    ) -> Job:
        """Run what is missing of a failed, cancelled or abandoned job.

        A cap that `budget` states replaces the one of that name which stopped the job, or else
        that of the job's agent or pipeline. `definition` is as for `client.job`, and its agents'
        models and other settings apply from here on.
        """
        record, backend = self.info(), self._backend
        require_same(record, definition)
        if not isinstance(budget, Budget | None):
            raise InvalidRequest(f"budget is a Budget, not a {type(budget).__name__}.")
        settings = record.spec.settings
        if definition and record.status != "succeeded":
            settings = changed_settings(backend, record.spec, definition)
        self._custody.take(definition)
        if settings != record.spec.settings:
            self._store.jobs.respecify(structs.replace(record.spec, settings=settings))
        stopped, jobs = self._cap_that_stopped(record), self._store.jobs
        caps = changes_for_resume(
            record.spec, record.changed_caps, stopped, budget, backend.settings.budget
        )
        if not jobs.reopen(record.spec, backend.queue, caps):
            jobs.adopt(self.id, backend.queue)
        self._custody.rescue()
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

    def approve(self, approval: Approval | str | None = None, note: str = "") -> None:
        """With one approval pending, it need not be named."""
        self._decide(approval, Decision(approved=True, note=well_formed(note)))

    def reject(self, approval: Approval | str | None = None, note: str = "") -> None:
        """The model is told the note, if it was a tool call. A rejected step fails."""
        self._decide(approval, Decision(approved=False, note=well_formed(note)))

    def _decide(self, approval: Approval | str | None, decision: Decision) -> None:
        wanted, pending = getattr(approval, "id", approval), self.approvals()
        matches = [one for one in pending if wanted in (None, one.id)]
        if len(matches) > 1:
            ids = ", ".join(one.id for one in matches)
            raise InvalidRequest(
                f"Job {self.id} has {len(matches)} approvals pending. Name one: {ids}"
            )
        if not (matches and self._store.jobs.decide(matches[0], decision)):
            which = f"approval {wanted!r}" if wanted else "approval"
            raise NotFound(f"Job {self.info().spec.id} has no {which} pending.")

    def delete(self) -> None:
        """With its outputs, events and sessions. A chat's turn stays in the chat's history."""
        self.cancel()
        self._store.jobs.delete(self.id)
