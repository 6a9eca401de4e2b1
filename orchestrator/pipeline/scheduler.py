"""Which steps can start, which wait for a person, and which end without running."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain

from warmfront.orchestrator.graph import order, templates
from warmfront.orchestrator.graph.checks import require_list
from warmfront.orchestrator.graph.uses import FAILURES
from warmfront.orchestrator.pipeline import resuming
from warmfront.orchestrator.pipeline.calls import Calls, call_of, failures_in
from warmfront.orchestrator.pipeline.conditions import Conditions, Evaluate
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.launch import Start
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.prompts import PromptBuilder, SharedInput
from warmfront.orchestrator.pipeline.rounds import Rounds
from warmfront.orchestrator.pipeline.state import StepStates
from warmfront.orchestrator.pipeline.values import Values, has_output, outcomes_of, share_succeeded
from warmfront.shared.definitions.pipeline import AnyStep, Loop, WorkStep
from warmfront.shared.errors import Failure, InvalidRequest, JobFailed
from warmfront.shared.records.jobs import Approval, JobSpec, StepState, StepStatus
from warmfront.shared.store import Store
from warmfront.shared.text import digest, shorten

SHOWN_CHARS = 2_000
SHOWN_ITEMS, ITEM_CHARS = 20, 200
STOPPED = Failure("skipped", "The job had failed before this step could run.")


class Scheduler:
    """Ends the steps that cannot run. The caller starts the rest, and asks for approvals."""

    def __init__(
        self,
        store: Store,
        job: JobSpec,
        plan: Plan,
        states: StepStates,
        shared_input: Callable[[], SharedInput],
        evaluate: Evaluate | None,
        report: Callable[..., None],
        parked: Collection[str],
        *,
        is_stopping: bool = False,
    ) -> None:
        """While the job `is_stopping`, only the steps that always run do."""
        self._store, self._job, self._plan, self._graph = store, job, plan, plan.graph
        self._states, self._shared_input, self._report = states, shared_input, report
        self._parked, self._is_stopping = parked, is_stopping
        self._values = Values(store, job, plan.graph, states)
        self._conditions = Conditions(job, self._values, evaluate)
        self._rounds = Rounds(plan.graph, states, self._conditions, report)
        self.starts: list[Start] = []
        self.waiting: list[str] = []
        self.approvals: list[Approval] = []
        """Of the waiting steps that have not asked yet."""

    @cached_property
    def _builder(self) -> PromptBuilder:
        return PromptBuilder(self._plan, self._shared_input(), self._values)

    def look_beyond(self, names: Collection[str]) -> list[str]:
        """From these steps on, as far as steps have ended. Returns failures that stop the job."""
        considered = set[str]()
        while names:
            states = self._states.read(names)
            ended = [name for name, state in states.items() if order.has_ended(state)]
            report_ends(self._report, self._states.read(ended))
            if not self._is_stopping and (fatal := list(filter(self._stops_job, ended))):
                return fatal
            beyond = {follower for name in ended for follower in self._plan.followers[name]}
            beyond.update(self._plan.failure_takers)
            ready, names = self._ready({*states, *beyond} - considered), []
            considered.update(ready)
            for name in self._without_undecided(ready):
                opened = self._consider(self._plan.steps[name])
                considered.difference_update(opened)
                names += opened or [name] * order.has_ended(self._states[name])
        return []

    def _stops_job(self, name: str) -> bool:
        state = self._states[name]
        if state.status != "failed" or state.failure is None:
            return False
        tolerated = order.tolerates_failure(self._plan.pipeline, self._plan.dependants[name])
        return state.failure.stops_job or not tolerated

    def _ready(self, names: Collection[str]) -> list[str]:
        states = self._states.read(sorted(names, key=self._plan.index.__getitem__))
        return [name for name, state in states.items() if self._is_ready(name, state)]

    def _is_ready(self, name: str, state: StepState) -> bool:
        loop = self._graph.loop_of.get(name)
        if order.has_ended(state) or name in self._parked:
            return False
        if loop and self._states[loop.name].status != "running":
            return False
        is_in_round = state.kind == "loop" and state.status == "running"
        awaited = self._graph.members(name) if is_in_round else self._plan.waits_for[name]
        return all(
            order.has_ended(self._states[other]) for other in chain(awaited, state.failures_seen)
        )

    def _without_undecided(self, names: Sequence[str]) -> list[str]:
        """A step that still waits for its answer need not be drafted again."""
        states = self._states.read(() if self._is_stopping else names)
        asked = {name: s.approval for name, s in states.items() if s.status == "waiting"}
        decided = self._store.wave_locks.decisions(self._job.id, list(asked.values()))
        self.waiting += [name for name, approval in asked.items() if approval not in decided]
        return [name for name in names if name not in asked or asked[name] in decided]

    def _consider(self, step: AnyStep) -> list[str]:
        """Returns the steps that a loop has opened or ended, itself among them."""
        is_under_way = self._states[step.name].status == "running"
        try:
            if not (is_under_way or self._may_begin(step)):
                return self._rounds.abandon(step)
            if isinstance(step, Loop):
                return self._rounds.end(step) if is_under_way else self._rounds.begin(step)
            if is_under_way and self._is_stopping and not step.always_runs:
                self._end(step, "failed", STOPPED)
            else:
                self._begin(step)
        except (InvalidRequest, JobFailed) as error:
            failure = getattr(error, "failure", None) or Failure("configuration", str(error))
            self._end(step, "failed", failure)
            return self._rounds.abandon(step)
        return []

    def _may_begin(self, step: AnyStep) -> bool:
        """If not, it has been ended."""
        follows = resuming.follows_failures(step) and FAILURES not in self._values.names
        failures = failures_in(self._states) if follows else {}
        if follows and step.name not in self._graph.loop_of:
            self._states.set(step.name, failures_seen=tuple(failures))
        basis = resuming.basis_of(self._graph, self._states, step, failures)
        state, needs = self._states[step.name], self._needs(step)
        taken = {name: need for name, need in needs.items() if not order.was_left_out(need)}
        source = templates.root_of(step.map_source or "")
        has_nothing = needs and not taken and step.barrier != "always"
        if state.is_kept and state.basis == basis:
            self._end(step, "succeeded", None)
        elif self._is_stopping and not step.always_runs:
            self._end(step, "skipped", STOPPED)
        elif has_nothing or (source in self._states and order.was_left_out(self._states[source])):
            self._end(step, "skipped", None)
        elif lacking := self._lacking(step, taken, source):
            message = f"It needs {shorten(', '.join(lacking), 500)}, which did not succeed."
            self._end(step, "skipped", Failure("skipped", message))
        elif not self._conditions.holds(step, "when"):
            self._end(step, "skipped", None)
        else:
            self._states.set(step.name, resuming.on_basis(state, basis))
            return True
        return False

    def _needs(self, step: AnyStep) -> dict[str, StepState]:
        """From outside a loop that failed, none of its steps counts as having succeeded."""
        needs = self._states.read(step.needs)
        for name in needs:
            loop = self._graph.loop_of.get(name)
            if loop and loop.name in self._graph.waits_for[step.name]:
                needs[name] = state if (state := self._states[loop.name]).failure else needs[name]
        return needs

    def _lacking(self, step: AnyStep, needs: dict[str, StepState], source: str) -> list[str]:
        if source in self._states and not has_output(self._states[source]):
            return [source]
        if order.barrier_is_met(step, list(map(share_succeeded, needs.values()))):
            return []
        return [name for name, state in needs.items() if state.status != "succeeded"]

    def _begin(self, step: WorkStep) -> None:
        start = self._draft(step)
        if not start.work.runs:
            self._states.set(step.name, status="succeeded", runs=0, succeeded=0)
        elif not (step.approval and start.work.present) or self._is_approved(start):
            self.starts.append(start)

    def _draft(self, step: WorkStep) -> Start:
        kind, state, items = KINDS[step.kind], self._states[step.name], None
        said = kind.said(step, outcomes_of(self._store, self._job.id, state))
        if (tolerated := kind.tolerated(step, self._states)) != state.tolerated:
            self._states.set(step.name, tolerated=tolerated)
        if step.map_source:
            require_list(step, items := self._values.items(step.map_source, step.name))
            items = self._conditions.chosen(step, items) if step.when else items
        if step.function:
            return Start(Calls(step, items, call_of(step, "function", self._values)), state)
        agent = self._plan.cast(step.name)[kind.turn(step, len(said)).member]
        return Start(self._builder.draft(step, agent, items), state, said)

    def _is_approved(self, start: Start) -> bool:
        step, approval = start.work.step, self._approval(start)
        decision = self._store.wave_locks.decisions(self._job.id, [approval.id]).get(approval.id)
        if decision is None:
            self.waiting.append(step.name)
            self.approvals.append(approval)
        elif not decision.approved:
            failure = Failure("rejected", f"A person rejected it. {decision.note}".strip())
            self._states.set(step.name, status="failed", failure=failure, approval=approval.id)
        return bool(decision and decision.approved)

    def _approval(self, start: Start) -> Approval:
        """It holds for these values in this round, so a resume that changes them asks again."""
        job, work, state = self._job.id, start.work, start.state
        items = [work.items[index] for index in work.present] if work.items else []
        occasion = [str(count) for count in (state.first, state.version) if count]
        name = digest(job, work.step.name, work.fingerprint, str(len(items)), *occasion)[:12]
        task = work.shown(SHOWN_CHARS)
        if items:
            first = (
                f"\n- {shorten(templates.as_text(i), ITEM_CHARS)}" for i in items[:SHOWN_ITEMS]
            )
            task += f"\n\nFor each of {len(items):,} items, beginning with:{''.join(first)}"
        return Approval(id=name, job=job, step=work.step.name, task=task)

    def _end(self, step: AnyStep, status: StepStatus, failure: Failure | None) -> None:
        self._states.set(step.name, status=status, failure=failure)


def report_ends(report: Callable[..., None], states: dict[str, StepState]) -> None:
    for name, state in states.items():
        if order.has_ended(state):
            details = {"error": state.failure.message} if state.failure else {}
            rounds = {"round": state.round, "ended_by": state.ended_by}
            report(f"step.{state.status}", name, **details, **_stated(rounds.items()))


def _stated(details: Iterable[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in details if value}
