"""Which steps can start, which wait for a person, and which end without running."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from warmfront.orchestrator.graph import order, templates
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.launch import Start
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.prompts import Prompt, PromptBuilder, SharedInput
from warmfront.orchestrator.pipeline.state import StepStates
from warmfront.orchestrator.pipeline.values import Values, has_output, outcomes_of
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.errors import Failure, InvalidRequest
from warmfront.shared.records.jobs import Approval, JobSpec, StepStatus
from warmfront.shared.store import Store
from warmfront.shared.text import digest, shorten

SHOWN_CHARS = 2_000
SHOWN_ITEMS, ITEM_CHARS = 20, 200


class Scheduler:
    """Ends the steps that cannot run. The caller starts the rest, and asks for approvals."""

    def __init__(
        self,
        store: Store,
        job: JobSpec,
        plan: Plan,
        states: StepStates,
        shared_input: Callable[[], SharedInput],
        parked: Collection[str],
    ) -> None:
        self._parked = parked
        self._store, self._job, self._plan = store, job, plan
        self._states, self._shared_input = states, shared_input
        self.ended: list[str] = []
        self.starts: list[Start] = []
        self.waiting: list[str] = []
        self.approvals: list[Approval] = []
        """Of the waiting steps that have not asked yet."""

    @cached_property
    def _builder(self) -> PromptBuilder:
        values = Values(self._store, self._job, self._states)
        return PromptBuilder(self._plan, self._shared_input(), values)

    def look_beyond(self, names: Collection[str]) -> list[str]:
        """From these steps on, as far as steps have ended. Returns failures that stop the job."""
        considered = set[str]()
        while names:
            states = self._states.read(names)
            ended = [name for name, state in states.items() if order.has_ended(state)]
            self.ended += ended
            if fatal := list(filter(self._stops_job, ended)):
                return fatal
            beyond = {step.name for name in ended for step in self._plan.dependants[name]}
            ready = self._ready({*states, *beyond} - considered)
            considered.update(ready)
            for name in self._without_undecided(ready):
                self._consider(self._plan.steps[name])
            names = [name for name in ready if order.has_ended(self._states[name])]
        return []

    def _stops_job(self, name: str) -> bool:
        state = self._states[name]
        if state.status != "failed" or state.failure is None:
            return False
        tolerated = order.tolerates_failure(self._plan.pipeline, self._plan.dependants[name])
        return state.failure.stops_job or not tolerated

    def _ready(self, names: Collection[str]) -> list[str]:
        states = self._states.read(sorted(names, key=self._plan.index.__getitem__))
        return [
            name
            for name, state in states.items()
            if not (order.has_ended(state) or name in self._parked)
            and all(order.has_ended(self._states[need]) for need in self._plan.needs[name])
        ]

    def _without_undecided(self, names: Sequence[str]) -> list[str]:
        """A step that still waits for its answer need not be drafted again."""
        states = self._states.read(names)
        asked = {name: s.approval for name, s in states.items() if s.status == "waiting"}
        decided = self._store.wave_locks.decisions(self._job.id, list(asked.values()))
        self.waiting += [name for name, approval in asked.items() if approval not in decided]
        return [name for name in names if name not in asked or asked[name] in decided]

    def _consider(self, step: AnyStep) -> None:
        if lacking := self._lacking(step):
            message = f"It needs {shorten(', '.join(lacking), 500)}, which did not succeed."
            return self._end(step, "skipped", Failure("skipped", message))
        try:
            start = self._draft(step)
        except InvalidRequest as error:
            return self._end(step, "failed", Failure("configuration", str(error)))
        if not start.prompt.runs:
            return self._end(step, "succeeded", None)
        if not step.approval or self._is_approved(start.prompt):
            self.starts.append(start)

    def _lacking(self, step: AnyStep) -> list[str]:
        source = templates.root_of(step.map_source or "")
        if source in self._plan.steps and not has_output(self._states[source]):
            return [source]
        needs = self._states.read(step.needs)
        if order.barrier_is_met(step, [KINDS[s.kind].share_succeeded(s) for s in needs.values()]):
            return []
        return [name for name, state in needs.items() if state.status != "succeeded"]

    def _draft(self, step: AnyStep) -> Start:
        kind, state = KINDS[step.kind], self._states[step.name]
        said = kind.said(step, outcomes_of(self._store, self._job.id, state))
        if (tolerated := kind.tolerated(step, self._states)) != state.tolerated:
            self._states.set(step.name, tolerated=tolerated)
        agent = self._plan.cast(step.name)[kind.turn(step, len(said)).member]
        return Start(self._builder.draft(step, agent), said)

    def _is_approved(self, prompt: Prompt) -> bool:
        step, approval = prompt.step, self._approval(prompt)
        decision = self._store.wave_locks.decisions(self._job.id, [approval.id]).get(approval.id)
        if decision is None:
            self.waiting.append(step.name)
            self.approvals.append(approval)
        elif not decision.approved:
            failure = Failure("rejected", f"A person rejected it. {decision.note}".strip())
            self._states.set(step.name, status="failed", failure=failure, approval=approval.id)
        return bool(decision and decision.approved)

    def _approval(self, prompt: Prompt) -> Approval:
        """It holds for these values only, so a resume that changes them asks again."""

        def shown(path: str) -> str:
            if path in prompt.inline or path in prompt.sections:
                return shorten(self._builder.text(path), SHOWN_CHARS)
            return f"{{{{{path}}}}}"

        job, step = self._job.id, prompt.step
        items = [item for item in prompt.items or () if item is not templates.GAP]
        name = digest(job, step.name, prompt.fingerprint, str(len(items)))[:12]
        task = templates.fill(step.task, shown)
        if items:
            first = (
                f"\n- {shorten(templates.as_text(i), ITEM_CHARS)}" for i in items[:SHOWN_ITEMS]
            )
            task += f"\n\nFor each of {len(items):,} items, beginning with:{''.join(first)}"
        return Approval(id=name, job=job, step=step.name, task=task)

    def _end(self, step: AnyStep, status: StepStatus, failure: Failure | None) -> None:
        self._states.set(step.name, status=status, failure=failure)
