"""The chord's callback: sum a wave up, check the budgets, and enqueue the next or end the job.

It works from the store alone, so it may be called early, late or twice.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any

from msgspec import structs

from warmfront.orchestrator.board import Board
from warmfront.orchestrator.collection import collected
from warmfront.orchestrator.launch import Launch, Start
from warmfront.orchestrator.layout import lay_out
from warmfront.orchestrator.plan import Plan, decode_pipeline
from warmfront.orchestrator.prompts import Backdrop
from warmfront.orchestrator.readiness import Readiness
from warmfront.orchestrator.values import Inputs, outcomes_of
from warmfront.shared.agent import Agent
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.celery_app import Dispatcher
from warmfront.shared.errors import Failure, FailureKind, InvalidRequest, StoreUnavailable
from warmfront.shared.events import Event
from warmfront.shared.scopes import agent_scope, scopes_of_job
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op, Refused, Ticket
from warmfront.shared.store.pipelines import Interlude
from warmfront.shared.text import well_formed
from warmfront.shared.usage import Usage
from warmfront.shared.work import Approval, Frontier, JobStatus, StepState

logger = logging.getLogger("warmfront")


class Waves:
    def __init__(
        self, store: Store, dispatcher: Dispatcher, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self.store, self.settings, self.clock = store, settings, clock
        self.catalogue = Catalogue(settings.models, clock)
        self.plan = lru_cache(64)(self._plan)
        self.backdrop = lru_cache(64)(self._backdrop)
        self._dispatcher = dispatcher

    def advance(self, job: str) -> None:
        interlude = self.store.pipelines.begin(job)
        if interlude is None:
            return
        try:
            self._dispatcher.send_wave(job, self._advance(interlude))
        except Refused:
            return  # It was cancelled, or another caller has taken over.

    def _advance(self, interlude: Interlude) -> list[Ticket]:
        try:
            return _Advance(self, interlude).run()
        except (Refused, StoreUnavailable):
            raise
        except Exception as error:
            job = interlude.job.id
            self.store.pipelines.prepare(interlude)  # Only the lock's holder may fail the job.
            logger.error("Job %s could not be advanced: %s", job, type(error).__name__)
            kind: FailureKind = "configuration" if isinstance(error, InvalidRequest) else "internal"
            self.store.jobs.stop(job, Failure(kind, well_formed(str(error) or repr(error))))
            return []

    def _plan(self, ref: str) -> Plan:
        blobs = self.store.blobs
        return decode_pipeline(blobs.get(ref), lambda a: Agent.model_validate_json(blobs.get(a)))

    def _backdrop(self, pipeline: str, inputs: str) -> Backdrop:
        return Backdrop(self.plan(pipeline), Inputs(self.store, inputs))


class _Advance:
    """Reads only the steps at the frontier and their neighbours, unless the job begins or ends."""

    def __init__(self, waves: Waves, interlude: Interlude) -> None:
        self._waves, self._store, self._interlude = waves, waves.store, interlude
        self._job = interlude.job
        self._plan = waves.plan(self._job.pipeline)
        self._board = Board(self._store, self._job.id, self._plan)
        self._frontier = interlude.frontier or Frontier()
        self._events: list[Event] = []
        self._ops: list[Op] = []

    @cached_property
    def _backdrop(self) -> Backdrop:
        return self._waves.backdrop(self._job.pipeline, self._job.inputs)

    def run(self) -> list[Ticket]:
        begins = self._interlude.resumed or self._interlude.frontier is None
        moved = self._reset() if begins else self._collect()
        ready = Readiness(self._store, self._job, self._plan, self._board, lambda: self._backdrop)
        fatal = ready.look_beyond(moved)
        for name in ready.ended:
            state = self._board[name]
            details = {"error": state.failure.message} if state.failure else {}
            self._report(f"step.{state.status}", name, **details)

        if stop := self._first_failure(fatal) or self._exhausted_budget(ready.starts):
            return self._commit("failed", stop)
        if not (ready.starts or ready.waiting):
            failure = self._first_failure(self._plan.steps)
            return self._commit("failed" if failure else "succeeded", failure)
        self._ask(ready.approvals)
        self._start(ready.starts)
        starting = (start.prompt.step.name for start in ready.starts)
        self._frontier = structs.replace(self._frontier, steps=(*starting, *ready.waiting))
        return self._commit()

    def _commit(
        self, status: JobStatus | None = None, failure: Failure | None = None
    ) -> list[Ticket]:
        ops = [self._store.events.publish(self._job.id, self._events), *self._ops]
        return self._store.pipelines.commit(
            self._interlude, self._board.changed, self._frontier, ops, status, failure
        )

    def _report(self, kind: str, step: str | None = None, /, **data: Any) -> None:
        self._events.append(Event(kind, self._waves.clock(), step, data=data))

    def _reset(self) -> list[str]:
        """All that has not succeeded may run again. A run that succeeded is never repeated."""
        states = self._board.read(self._plan.steps)
        missing = [name for name, state in states.items() if state.status != "succeeded"]
        pipelines, job = self._store.pipelines, self._job.id
        rejected = (s for s in states.values() if s.failure and s.failure.kind == "rejected")
        if forgetting := [pipelines.forget_decision(job, state.approval) for state in rejected]:
            pipelines.prepare(self._interlude, forgetting)
        for name in missing:
            self._board.set(name, status="pending", failure=None, succeeded=0)
        return missing

    def _collect(self) -> list[str]:
        states = self._board.read(self._frontier.steps)
        ran = {name: state for name, state in states.items() if state.status == "running"}
        for name, state in ran.items():
            outcomes = outcomes_of(self._store, self._job.id, state)
            self._board.set(name, collected(self._plan.steps[name], state, outcomes))
        if ran:
            self._sum_up(ran)
        return list(states)

    def _sum_up(self, ran: dict[str, StepState]) -> None:
        pipelines, frontier, usage = self._store.pipelines, self._frontier, Usage()
        for name, spent in pipelines.spending(self._job.id, list(ran)).items():
            usage += _since(ran[name].reported or Usage(), spent)
            self._board.set(name, reported=spent)
        breaks = pipelines.breaks(self._job.id, frontier.breaks)
        self._frontier = structs.replace(frontier, breaks=frontier.breaks + len(breaks))
        self._report(
            "wave.completed",
            wave=frontier.wave,
            steps=list(ran),
            usage=structs.asdict(usage),
            cached_share=usage.cached_share,
            breaks=dict(Counter(event.data["cause"] for event in breaks)),
        )

    def _first_failure(self, names: Iterable[str]) -> Failure | None:
        """One that every other step would have met too comes before the rest."""
        failures = [
            structs.replace(s.failure, message=f"Step {name!r} failed: {s.failure.message}")
            for name, s in self._board.read(names).items()
            if s.failure
        ]
        return max(failures, key=lambda f: (f.stops_job, f.kind != "skipped"), default=None)

    def _exhausted_budget(self, starts: list[Start]) -> Failure | None:
        if not starts:
            return None
        changes, agents = self._interlude.budget, {start.prompt.agent for start in starts}
        scopes = scopes_of_job(self._job, changes, self._waves.settings.budget)
        scopes += [agent_scope(self._plan.agents[ref], changes) for ref in sorted(agents)]
        return self._store.budgets.exhausted(scopes)

    def _ask(self, approvals: list[Approval]) -> None:
        for approval in approvals:
            self._board.set(approval.step, status="waiting", approval=approval.id)
            self._ops.append(self._store.jobs.seek_approval(approval))

    def _start(self, starts: list[Start]) -> None:
        if not starts:
            return
        number = self._frontier.wave + 1
        self._frontier = structs.replace(self._frontier, wave=number)
        names = [start.prompt.step.name for start in starts]
        for name, start in zip(names, starts, strict=True):
            self._board.set(name, status="running", runs=start.numbers.stop, wave=number)
        layouts = lay_out([start.prompt for start in starts], self._backdrop)
        launch = Launch(self._store, self._waves.catalogue, self._interlude, self._plan)
        self._ops += launch.prepare(list(zip(starts, layouts, strict=True)), self._waves.clock())
        self._report("wave.started", wave=number, steps=names)


def _since(earlier: Usage, now: Usage) -> Usage:
    pairs = zip(structs.astuple(earlier), structs.astuple(now), strict=True)
    return Usage(*(after - before for before, after in pairs))
