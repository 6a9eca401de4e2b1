"""A handle on a submitted job."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Generator, Iterator
from typing import Any

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.embedded import Embedded
from warmfront.orchestrator.plan import cast_of
from warmfront.orchestrator.results import OutputModels, Report, Result, read_report, read_result
from warmfront.shared.agent import Agent
from warmfront.shared.budget import Budget
from warmfront.shared.errors import Failure, InvalidRequest, NotFound, WaitTimeout, error_for
from warmfront.shared.events import Event
from warmfront.shared.pipeline import Debate, Pipeline
from warmfront.shared.store.jobs import JobRecord
from warmfront.shared.text import well_formed
from warmfront.shared.work import Approval, Decision, JobStatus

LOOK_UP_SECONDS = 2.0
LAST_EVENTS = ("job.succeeded", "job.failed", "job.cancelled")

logger = logging.getLogger("warmfront")


class Job:
    def __init__(
        self,
        id: str,
        backend: Backend,
        embedded: Embedded | None,
        definition: Agent | Pipeline | None = None,
    ) -> None:
        self.id = id
        self._backend, self._store, self._embedded = backend, backend.store, embedded
        self._definition = definition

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
        patience = _Patience(self, timeout)
        while True:
            if self._store.jobs.wait(self.id, patience.next_wait()) and (result := self._final()):
                return result
            patience.nothing_came()

    def __await__(self) -> Generator[Any, None, Result]:
        return self._result_async().__await__()

    async def _result_async(self) -> Result:
        # Polling holds no thread or connection, however many jobs are awaited at once.
        patience, pause = _Patience(self, None), 0.005
        while True:
            ended = await asyncio.to_thread(self._store.jobs.has_ended, self.id)
            if ended and (result := await asyncio.to_thread(self._final)):
                return result
            await asyncio.sleep(pause := min(pause * 1.3, 0.25))
            if patience.is_due:
                await asyncio.to_thread(patience.nothing_came)

    def _final(self) -> Result | None:
        """Nothing, if it has been resumed meanwhile."""
        result = self.snapshot()
        if result.failure:
            raise error_for(result.failure, result)
        return result if result.status == "succeeded" else None

    def snapshot(self) -> Result:
        """What it has produced so far, whatever its status."""
        return read_result(self._store, self.info(), _output_models(self._definition))

    def report(self) -> Report:
        return read_report(self._store, self.info())

    def events(self, after: str = "0", timeout: float | None = None) -> Iterator[Event]:
        """From the start, or after an event's id, and then live until the job ends."""
        jobs, patience = self._store.jobs, _Patience(self, timeout)
        ended = jobs.has_ended(self.id) and bool(self.info())
        while True:
            page = jobs.events(self.id, after, 0 if ended else patience.next_wait())
            if page:
                after = page[-1].id
                yield from page
            elif ended:
                return
            if not page or any(event.type in LAST_EVENTS for event in page):
                ended = jobs.has_ended(self.id)
            if not ended and (not page or patience.is_over) and (news := patience.nothing_came()):
                yield Event("job.no_worker", time.time(), data={"message": news}, id=after)

    def cancel(self) -> bool:
        """Whether it was running. Finished outputs stay, and it can be resumed."""
        return self._store.jobs.stop(
            self.info().spec.id, Failure("cancelled", "The job was cancelled.")
        )

    def resume(
        self, definition: Agent | Pipeline | None = None, *, budget: Budget | None = None
    ) -> Job:
        """Run what is missing of a failed, cancelled or abandoned job.

        The caps that `budget` states replace those of the same name in the job. `definition`
        gives an embedded worker the functions of a job that another process began.
        """
        spec, queue = self.info().spec, self._backend.queue
        if definition and definition.name != spec.name:
            raise InvalidRequest(f"Job {self.id} runs {spec.name!r}, not {definition.name!r}.")
        self._definition = definition or self._definition
        if self._embedded:
            self._embedded.take(self.id, cast_of(self._definition) if self._definition else None)
        caps = budget.model_dump(exclude_unset=True) if budget else None
        jobs = self._store.jobs
        if not (jobs.reopen(spec, queue, caps) or jobs.adopt(self.id, queue)) and self._embedded:
            self._embedded.adopt(self.id)
        return self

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

    def _missing_worker(self) -> str | None:
        record = self.info()
        if record.status != "running" or self._store.workers.live(record.queue):
            return None
        if self._embedded:
            return f"The process that ran job {self.id} has ended. Resume the job to run it here."
        return (
            f"Job {self.id} is waiting, and no worker is alive on the queue {record.queue!r}. "
            "Start one with `warmfront worker --app MODULE`."
        )


class _Patience:
    """One wait's time limit, and the warning that it gives once."""

    def __init__(self, job: Job, timeout: float | None) -> None:
        self._job, self._timeout, self._warned = job, timeout, False
        self._looked = time.monotonic()
        self._deadline = math.inf if timeout is None else self._looked + timeout

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._looked + LOOK_UP_SECONDS

    def next_wait(self) -> float:
        return max(0.001, min(LOOK_UP_SECONDS, self._deadline - time.monotonic()))

    def nothing_came(self) -> str | None:
        missing, self._looked = self._job._missing_worker(), time.monotonic()
        if self.is_over:
            state = f"Job {self._job.id} is still {self._job.status} after {self._timeout:g} s."
            raise WaitTimeout(f"{state} {missing or ''}".strip())
        news, self._warned = None if self._warned else missing, bool(missing)
        if news:
            logger.warning("%s", news)
        return news


def _output_models(definition: Agent | Pipeline | None) -> OutputModels:
    if isinstance(definition, Pipeline):
        outputs = {
            step.name: (step.judge and step.judge.output)
            if isinstance(step, Debate)
            else step.output or step.agent.output
            for step in definition.steps
        }
    else:
        outputs = {definition.name: definition.output} if definition else {}
    return {name: output for name, output in outputs.items() if isinstance(output, type)}
