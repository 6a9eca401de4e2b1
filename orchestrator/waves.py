"""The chord's callback: sum a wave up, check the budgets, and enqueue the next or end the job.

It works from the store alone, so it may be called early, late or twice.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import structs

from warmfront.orchestrator.collection import collected
from warmfront.orchestrator.graph import order, templates
from warmfront.orchestrator.launch import Launch
from warmfront.orchestrator.plan import Plan, decode_pipeline
from warmfront.orchestrator.values import outcomes_of
from warmfront.shared.agent import Agent
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.celery_app import Dispatcher
from warmfront.shared.errors import Failure, InvalidRequest, StoreUnavailable
from warmfront.shared.events import Event
from warmfront.shared.pipeline import Debate
from warmfront.shared.scopes import agent_scope, scopes_of_job
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.connection import Op, Refused, Ticket
from warmfront.shared.store.pipelines import Interlude
from warmfront.shared.text import digest, shorten, well_formed
from warmfront.shared.usage import Usage
from warmfront.shared.work import Approval, JobStatus, StepState

SHOWN_CHARS = 2_000

logger = logging.getLogger("warmfront")


class Waves:
    def __init__(
        self, store: Store, dispatcher: Dispatcher, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self.store, self.settings, self.clock = store, settings, clock
        self.catalogue = Catalogue(settings.models, clock)
        self.plan = lru_cache(64)(self._plan)
        self._dispatcher = dispatcher

    def advance(self, job: str) -> None:
        interlude = self.store.pipelines.begin(job)
        if interlude is None:
            return
        try:
            tickets = _Advance(self, interlude).run()
        except Refused:
            return  # It was cancelled, or another caller has taken over.
        except StoreUnavailable:
            raise
        except Exception as error:
            logger.error("Job %s could not be advanced: %s", job, type(error).__name__)
            kind: Any = "configuration" if isinstance(error, InvalidRequest) else "internal"
            self.store.jobs.stop(job, Failure(kind, well_formed(str(error) or repr(error))))
            return
        self._dispatcher.send_wave(job, tickets)

    def _plan(self, ref: str) -> Plan:
        blobs = self.store.blobs
        return decode_pipeline(blobs.get(ref), lambda a: Agent.model_validate_json(blobs.get(a)))


class _Advance:
    def __init__(self, waves: Waves, interlude: Interlude) -> None:
        self._waves, self._store, self._interlude = waves, waves.store, interlude
        self._job = interlude.job
        self._plan = waves.plan(self._job.pipeline)
        self._states = {
            step.name: interlude.steps.get(step.name) or _first_state(step, index)
            for index, step in enumerate(self._plan.pipeline.steps)
        }
        self._decisions = dict(interlude.decisions)
        self._wave = 1 + max((s.wave or 0 for s in self._states.values()), default=0)
        self._launch = Launch(self._store, waves.catalogue, interlude, self._plan, self._states)
        self._events: list[Event] = []
        self._ops: list[Op] = []

    def run(self) -> list[Ticket]:
        self._collect()
        if self._interlude.resumed:
            self._reset()
        ended = dict(self._states)
        if stop := self._reason_to_stop() or self._choose_steps():
            # What was chosen has not begun, so a resume starts it.
            self._states.update(
                {n: s for n, s in ended.items() if not order.has_ended(self._states[n])}
            )
            return self._commit("failed", stop)
        if self._launch:
            self._ops += self._launch.prepare(self._waves.clock())
            starting = [name for name, state in self._states.items() if state.status == "running"]
            self._report("wave.started", wave=self._wave, steps=starting)
        elif all(map(order.has_ended, self._states.values())):
            failure = next(iter(self._failures().values()), None)
            return self._commit("failed" if failure else "succeeded", failure)
        return self._commit()

    def _commit(
        self, status: JobStatus | None = None, failure: Failure | None = None
    ) -> list[Ticket]:
        ops = [self._store.jobs.publish(self._job.id, self._events), *self._ops]
        return self._store.pipelines.commit(self._interlude, self._states, ops, status, failure)

    def _report(self, kind: str, step: str | None = None, /, **data: Any) -> None:
        self._events.append(Event(kind, self._waves.clock(), step, data=data))

    def _set(self, name: str, state: StepState) -> None:
        self._states[name] = state
        if order.has_ended(state):
            details = {"error": state.failure.message} if state.failure else {}
            self._report(f"step.{state.status}", name, **details)

    def _collect(self) -> None:
        running = [name for name, state in self._states.items() if state.status == "running"]
        for name in running:
            state = self._states[name]
            outcomes = outcomes_of(self._store, self._job.id, state)
            self._set(name, collected(self._plan.steps[name], state, outcomes))
        if running:
            spent = ledger.by_name(self._store.ledger.job(self._job.id))
            usage = sum((spent.get(name, Usage()) for name in running), Usage())
            breaks = (
                e.data["cause"] for e in self._store.jobs.breaks(self._job.id) if e.step in running
            )
            self._report(
                "wave.completed",
                wave=self._wave - 1,
                steps=running,
                usage=structs.asdict(usage),
                cached_share=usage.cached_share,
                breaks=dict(Counter(breaks)),
            )

    def _reset(self) -> None:
        for name, state in self._states.items():
            if state.status in ("failed", "skipped", "waiting"):
                self._states[name] = structs.replace(state, status="pending", failure=None)
            approval = self._approval_id(name)
            if approval in self._decisions and not self._decisions[approval].approved:
                del self._decisions[approval]
                self._ops.append(self._store.pipelines.forget_decision(self._job.id, approval))

    def _failures(self) -> dict[str, Failure]:
        return {
            name: structs.replace(s.failure, message=f"Step {name!r} failed: {s.failure.message}")
            for name, s in self._states.items()
            if s.status == "failed" and s.failure
        }

    def _reason_to_stop(self) -> Failure | None:
        failures, pipeline = self._failures(), self._plan.pipeline
        fatal = [failure for failure in failures.values() if failure.stops_job]
        fatal += [
            f for name, f in failures.items() if not order.tolerates_failure_of(pipeline, name)
        ]
        return fatal[0] if fatal else None

    def _choose_steps(self) -> Failure | None:
        """A step that ends without running may let others start, so this repeats."""
        states, considered = self._states, set[str]()
        while ready := [
            step
            for name, step in self._plan.steps.items()
            if name not in considered
            and not order.has_ended(states[name])
            and all(order.has_ended(states[need]) for need in step.needs)
        ]:
            considered.update(step.name for step in ready)
            for step in ready:
                self._consider(step)
            if stop := self._reason_to_stop():
                return stop
        return self._exhausted_budget() if self._launch else None

    def _consider(self, step: order.AnyStep) -> None:
        state, decision = self._states[step.name], self._decisions.get(self._approval_id(step.name))
        if not order.barrier_is_met(step, self._states):
            lacking = [need for need in step.needs if self._states[need].status != "succeeded"]
            failure = Failure("skipped", f"It needs {', '.join(lacking)}, which did not succeed.")
            self._set(step.name, structs.replace(state, status="skipped", failure=failure))
        elif step.approval and decision is None:
            self._states[step.name] = structs.replace(state, status="waiting")
            self._ops.append(self._store.jobs.seek_approval(self._approval(step)))
        elif decision and not decision.approved:
            failure = Failure("rejected", f"A person rejected it. {decision.note}".strip())
            self._set(step.name, structs.replace(state, status="failed", failure=failure))
        else:
            self._launch.add(step, self._wave)
            self._set(step.name, self._states[step.name])

    def _approval_id(self, name: str) -> str:
        return digest(self._job.id, name)[:12]

    def _approval(self, step: order.AnyStep) -> Approval:
        def shown(path: str) -> str:
            if order.map_source(step) and templates.root_of(path) in templates.ITEM_NAMES:
                return f"{{{{{path}}}}}"
            return shorten(templates.as_text(self._launch.values.at(path)), SHOWN_CHARS)

        task = templates.fill(step.task, shown)
        return Approval(
            id=self._approval_id(step.name), job=self._job.id, step=step.name, task=task
        )

    def _exhausted_budget(self) -> Failure | None:
        changes, plan = self._interlude.budget, self._plan
        starting = (state for state in self._states.values() if state.status == "running")
        agents = {ref for state in starting for ref in plan.casts[state.index]}
        scopes = scopes_of_job(self._job, changes, self._waves.settings.budget)
        scopes += [agent_scope(plan.agents[ref], changes) for ref in sorted(agents)]
        return self._store.budgets.exhausted(scopes)


def _first_state(step: order.AnyStep, index: int) -> StepState:
    if isinstance(step, Debate):
        return StepState(index=index, kind="debate")
    return StepState(index=index, kind="map" if step.map_over else "agent")
