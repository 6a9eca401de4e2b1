"""The chord's callback: sum a wave up, check the budgets, and enqueue the next or end the job.

It works from the store alone, so it may be called early, late or twice.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from msgspec import structs

from warmfront.orchestrator.graph.order import has_ended
from warmfront.orchestrator.pipeline.cascades import Cascades
from warmfront.orchestrator.pipeline.conditions import Evaluate
from warmfront.orchestrator.pipeline.launch import Launch, Start
from warmfront.orchestrator.pipeline.layout import lay_out
from warmfront.orchestrator.pipeline.loops import keeps_session
from warmfront.orchestrator.pipeline.matching import matched
from warmfront.orchestrator.pipeline.plan import Plan, decode_pipeline, has_function_conditions
from warmfront.orchestrator.pipeline.prompts import Prompt, SharedInput
from warmfront.orchestrator.pipeline.resuming import reopened
from warmfront.orchestrator.pipeline.scheduler import Scheduler, report_ends
from warmfront.orchestrator.pipeline.state import StepStates, collected, gravest
from warmfront.orchestrator.pipeline.values import Inputs, outcomes_of
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.celery.dispatcher import Dispatcher
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline, Step
from warmfront.shared.errors import Failure, FailureKind, InvalidRequest, StoreUnavailable
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import Approval, Frontier, JobStatus, StepState
from warmfront.shared.records.usage import Usage
from warmfront.shared.scopes import agent_scope, scopes_of_job
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op, Refused, Ticket
from warmfront.shared.store.wave_lock import WaveLock
from warmfront.shared.text import well_formed

logger = logging.getLogger("warmfront")


class Waves:
    def __init__(
        self, store: Store, dispatcher: Dispatcher, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self.store, self.settings, self.clock = store, settings, clock
        self.catalogue = Catalogue(settings.models, clock)
        self.plan = lru_cache(64)(self._plan)
        self.shared_input = lru_cache(64)(self._shared_input)
        self._dispatcher = dispatcher
        self.evaluate: Evaluate | None = None
        """Set by a worker, which alone has the functions of conditions."""

    def begin(self, job: str, pipeline: Pipeline, queue: str) -> None:
        """The client starts the first wave, unless that may call a user's function."""
        if has_function_conditions(pipeline):
            self._dispatcher.send([Ticket("advance", job, queue, f"job={job}", 0)])
        else:
            self.advance(job)

    def advance(self, job: str) -> None:
        lock = self.store.wave_locks.begin(job)
        if lock is None:
            return
        try:
            self._dispatcher.send_wave(job, self._advance(lock))
        except Refused:
            return  # It was cancelled, or another caller has taken over.

    def _advance(self, lock: WaveLock) -> list[Ticket]:
        try:
            return _Advance(self, lock).run()
        except (Refused, StoreUnavailable):
            raise
        except Exception as error:
            job = lock.job.id
            self.store.wave_locks.prepare(lock)  # Only the lock's holder may fail the job.
            logger.error("Job %s could not be advanced: %s", job, type(error).__name__)
            kind: FailureKind = "configuration" if isinstance(error, InvalidRequest) else "internal"
            self.store.jobs.stop(job, Failure(kind, well_formed(str(error) or repr(error))))
            return []

    def _plan(self, ref: str) -> Plan:
        blobs = self.store.blobs
        return decode_pipeline(blobs.get(ref), lambda a: Agent.model_validate_json(blobs.get(a)))

    def _shared_input(self, pipeline: str, inputs: str) -> SharedInput:
        return SharedInput(self.plan(pipeline), Inputs(self.store, inputs))


class _Advance:
    """Reads only the steps at the frontier and their neighbours, unless the job begins or ends."""

    def __init__(self, waves: Waves, lock: WaveLock) -> None:
        self._waves, self._store, self._lock = waves, waves.store, lock
        self._job = lock.job
        self._plan = waves.plan(self._job.pipeline)
        self._states = StepStates(self._store, self._job.id, self._plan)
        self._frontier = lock.frontier or Frontier()
        self._parked = lock.parked
        self._cascades = Cascades(self._store, waves.catalogue, lock, self._plan)
        self._events: list[Event] = []
        self._ops: list[Op] = []

    @cached_property
    def _shared_input(self) -> SharedInput:
        return self._waves.shared_input(self._job.pipeline, self._job.inputs)

    def run(self) -> list[Ticket]:
        begins = self._lock.resumed or self._lock.frontier is None
        moved = self._reset() if begins else self._collect(self._frontier.steps)
        ready = self._scheduler()
        if stop := self._lock.stopping:
            report_ends(self._report, self._states.read(moved))
        else:
            fatal = self._states.read(ready.look_beyond(moved))
            stop = gravest(fatal) or self._exhausted_budget(ready.starts)
        if stop:
            ready = self._wind_down(stop)
        if not (ready.starts or ready.waiting or self._parked):
            failure = self._final_failure(stop)
            return self._commit("failed" if failure else "succeeded", failure)
        self._ask(ready.approvals)
        self._start(ready.starts)
        self._release_sessions()
        starting = (start.work.step.name for start in ready.starts)
        steps = (*starting, *ready.waiting, *sorted(self._parked))
        self._frontier = structs.replace(self._frontier, steps=steps)
        return self._commit()

    def _scheduler(self, *, is_stopping: bool = False) -> Scheduler:
        return Scheduler(
            self._store,
            self._job,
            self._plan,
            self._states,
            lambda: self._shared_input,
            self._waves.evaluate,
            self._report,
            self._parked,
            is_stopping=is_stopping,
        )

    def _wind_down(self, stop: Failure) -> Scheduler:
        """The job fails once what is parked has ended, and then the steps that always run."""
        has_last_steps = self._plan.has_steps_that_always_run
        if self._parked or has_last_steps:
            parked, self._parked = self._parked, self._store.wave_locks.wind_down(self._lock, stop)
            closed = self._collect(sorted(parked - self._parked))
            report_ends(self._report, self._states.read(closed))
        last = self._scheduler(is_stopping=True)
        if has_last_steps:
            last.look_beyond([name for name, s in self._states.items() if not has_ended(s)])
        return last

    def _final_failure(self, stop: Failure | None) -> Failure | None:
        if stop and not stop.stops_job:
            return stop
        # A run that stops the job does not know its step's message.
        told = gravest(self._states)
        return told if stop is None or (told and told.stops_job) else stop

    def _release_sessions(self) -> None:
        """Those of a loop that has just ended were being kept warm for another round."""
        graph, job = self._plan.graph, self._job.id
        for name, state in list(self._states.changed.items()):
            for member in graph.members(name) if has_ended(state) else ():
                if keeps_session(graph, graph.steps[member]):
                    runs = self._store.runs.records(self._states[member].run_ids(job))
                    self._ops.append(self._store.runs.end_turns([r.spec.session for r in runs]))

    def _commit(
        self, status: JobStatus | None = None, failure: Failure | None = None
    ) -> list[Ticket]:
        ops = [self._store.events.publish(self._job.id, self._events), *self._ops]
        return self._store.wave_locks.commit(
            self._lock, self._states.changed, self._frontier, ops, status, failure
        )

    def _report(self, kind: str, step: str | None = None, /, **data: Any) -> None:
        self._events.append(Event(kind, self._waves.clock(), step, data=data))

    def _reset(self) -> list[str]:
        states = self._states.read(self._plan.steps)
        locks, job = self._store.wave_locks, self._job.id
        rejected = (s for s in states.values() if s.failure and s.failure.kind == "rejected")
        if forgetting := [locks.forget_decision(job, state.approval) for state in rejected]:
            locks.prepare(self._lock, forgetting)
        for name, state in (again := reopened(self._plan.graph, states)).items():
            self._states.set(name, state)
        return list(again)

    def _collect(self, names: Iterable[str]) -> list[str]:
        states = self._states.read(names)
        running = {name: state for name, state in states.items() if state.status == "running"}
        over = [name for name in running if name not in self._parked]
        for name in over:
            step, state = self._plan.steps[name], running[name]
            if state.cascade and isinstance(step, Step):
                self._states.set(name, self._cascades.collected(step, state))
            else:
                outcomes = outcomes_of(self._store, self._job.id, state)
                self._states.set(name, collected(step, state, outcomes))
        unreported = self._frontier.completed
        ran = {n: s for n, s in running.items() if n in over or (s.wave or 0) > unreported}
        if ran:
            self._sum_up(ran)
        return list(states)

    def _sum_up(self, ran: dict[str, StepState]) -> None:
        locks, frontier, usage = self._store.wave_locks, self._frontier, Usage()
        for name, spent in locks.spending(self._job.id, list(ran)).items():
            usage += _since(ran[name].reported or Usage(), spent)
            self._states.set(name, reported=spent)
        breaks = locks.breaks(self._job.id, frontier.breaks)
        reported = frontier.breaks + len(breaks)
        self._frontier = structs.replace(frontier, breaks=reported, completed=frontier.wave)
        self._report(
            "wave.completed",
            wave=max(state.wave or 0 for state in ran.values()),
            steps=list(ran),
            parked=[name for name in ran if name in self._parked],
            usage=structs.asdict(usage),
            cached_share=usage.cached_share,
            breaks=dict(Counter(event.data["cause"] for event in breaks)),
        )

    def _exhausted_budget(self, starts: list[Start]) -> Failure | None:
        changes, agents = self._lock.budget, {prompt.agent for prompt in _prompts(starts)}
        if not agents:
            return None
        scopes = scopes_of_job(self._job, changes, self._waves.settings.budget)
        scopes += [agent_scope(self._plan.agents[ref], changes) for ref in sorted(agents)]
        return self._store.budgets.exhausted(scopes)

    def _ask(self, approvals: list[Approval]) -> None:
        for approval in approvals:
            self._states.set(approval.step, status="waiting", approval=approval.id)
            self._ops.append(self._store.jobs.seek_approval(approval))

    def _start(self, starts: list[Start]) -> None:
        if not starts:
            return
        number = self._frontier.wave + 1
        self._frontier = structs.replace(self._frontier, wave=number)
        starts = [self._cascades.narrowed(self._matched(start)) for start in starts]
        names = [start.work.step.name for start in starts]
        for name, start in zip(names, starts, strict=True):
            self._states.set(name, status="running", runs=start.runs, wave=number)
            first_wave = start.state.first_wave or number
            self._states.set(name, cascade=start.state.cascade, first_wave=first_wave)
        prompts = _prompts(starts)
        laid_out = lay_out(prompts, self._shared_input) if prompts else []
        layouts = {p.step.name: layout for p, layout in zip(prompts, laid_out, strict=True)}
        launch = Launch(self._store, self._waves.catalogue, self._lock, self._plan, number)
        self._ops += launch.prepare(starts, layouts, self._states, self._waves.clock())
        self._report("wave.started", wave=number, steps=names)

    def _matched(self, start: Start) -> Start:
        """A map's start, with the run that each of its items has."""
        if start.work.items is None:
            return start
        state, ops = matched(self._store, self._job.id, start.work, start.state)
        kept = {"item_keys": state.item_keys, "made": state.made, "offsets": state.offsets}
        self._states.set(start.work.step.name, None, **kept)
        return replace(start, state=state, matches=ops)


def _prompts(starts: list[Start]) -> list[Prompt]:
    return [start.work for start in starts if isinstance(start.work, Prompt)]


def _since(earlier: Usage, now: Usage) -> Usage:
    pairs = zip(structs.astuple(earlier), structs.astuple(now), strict=True)
    return Usage(*(after - before for before, after in pairs))
