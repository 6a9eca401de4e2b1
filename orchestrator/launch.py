"""Creates the runs of one wave, and staggers those that share a cold prefix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from msgspec import structs

from warmfront.orchestrator import debates
from warmfront.orchestrator.graph.order import AnyStep
from warmfront.orchestrator.plan import Plan
from warmfront.orchestrator.prompts import Prompt, draft_prompt, lay_out
from warmfront.orchestrator.values import Values, outcomes_of
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.errors import Failure, InvalidRequest
from warmfront.shared.pipeline import Debate, Step
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.shared.store.pipelines import Interlude
from warmfront.shared.text import CHARS_PER_TOKEN, digest
from warmfront.shared.work import Ask, RunSpec, Sequel, Setup, StepState, lane_id, run_id

# The countdown only puts the leader first. Followers then wait for its response to begin.
HEAD_START_SECONDS = 0.03
FOLLOWER_SECONDS = 0.001
BATCH = 250


@dataclass
class _Starting:
    prompt: Prompt
    state: StepState
    member: int = 0
    said: Sequence[str] = ()
    """In a debate, the turns so far."""


class Launch:
    def __init__(
        self,
        store: Store,
        catalogue: Catalogue,
        interlude: Interlude,
        plan: Plan,
        states: dict[str, StepState],
    ) -> None:
        self._store, self._catalogue, self._interlude = store, catalogue, interlude
        self._job, self._plan, self._states = interlude.job, plan, states
        self.values = Values(store, interlude.job, states)
        self._starting: list[_Starting] = []
        self._kept_warm: set[object] = set()

    def __bool__(self) -> bool:
        return bool(self._starting)

    def add(self, step: AnyStep, wave: int) -> None:
        """Sets the step's state: running, or ended already if it has nothing to run."""
        state, said = self._states[step.name], []
        if isinstance(step, Debate):
            outcomes = outcomes_of(self._store, self._job.id, state)
            said = [o.text for o in takewhile(lambda o: o and not o.failure, outcomes) if o]
        member = debates.speaker(step, len(said)) if isinstance(step, Debate) else 0
        try:
            agent = self._plan.casts[state.index][member]
            prompt = draft_prompt(self._plan, self.values, step, agent)
        except InvalidRequest as error:
            state = structs.replace(
                state, status="failed", failure=Failure("configuration", str(error))
            )
        else:
            runs = len(said) + 1 if prompt.items is None else len(prompt.items)
            status = "running" if runs else "succeeded"
            state = structs.replace(state, status=status, runs=runs, wave=wave, failure=None)
            if runs:
                self._starting.append(_Starting(prompt, state, member, said))
        self._states[step.name] = state

    def prepare(self, now: float) -> list[Op]:
        """Stores large waves in batches. Returns the operations that start the runs."""
        lay_out(self._plan, [one.prompt for one in self._starting], self._states)
        creation = (op for one in self._starting for op in self._creation(one))
        while len(batch := list(islice(creation, BATCH))) == BATCH:
            self._store.pipelines.prepare(self._interlude, batch)
        delays = self._delays(now)
        for one, seconds in zip(self._starting, delays, strict=True):
            numbers = range(len(one.said), one.state.runs)
            batch.append(self._store.runs.start(self._job.id, one.state.index, numbers, seconds))
        return batch

    def _creation(self, one: _Starting) -> Iterator[Op]:
        prompt, index, job = one.prompt, one.state.index, self._job.id
        step, refs = prompt.step, []
        is_opening = not isinstance(step, Debate) or debates.is_opening(step, len(one.said))
        for text in prompt.shared if is_opening else ():
            ref, hold = self._store.blobs.hold(f"job:{job}", text.encode())
            refs.append(ref)
            yield hold
        given = digest(*sorted(prompt.sections.values()))
        setup = Setup(common_chars=len(prompt.voice.common), role_in_message=prompt.role_in_message)
        for number, task in enumerate(prompt.tasks(), len(one.said)):
            name = session = run_id(job, index, number)
            if isinstance(step, Debate):
                task = debates.message(step, task, one.said)
                session = f"{lane_id(job, index)}.speaker{one.member}"
            opening = Ask(text=task, shared=tuple(refs), cuts=prompt.cuts, role=prompt.role)
            run = RunSpec(
                id=name,
                job=job,
                step=step.name,
                session=session,
                agent=prompt.agent,
                agent_name=self._plan.agents[prompt.agent].name,
                code=(str(self._plan.code_number(index, one.member)),),
                ask=opening if is_opening else Ask(text=task),
                setup=setup,
                item=None if prompt.items is None else number,
                sequel=self._sequel(one, number),
                share=prompt.share,
                retries=step.retries,
                timeout_seconds=step.timeout_seconds,
            )
            yield self._store.runs.create(run, digest(given, task)[:16])

    def _sequel(self, one: _Starting, number: int) -> Sequel:
        step, prefix = one.prompt.step, one.prompt.voice.prefix
        if isinstance(step, Debate) and debates.speaks_again(step, number):
            return "turn"
        if number < one.state.runs - 1 or prefix in self._kept_warm:
            return "nothing"
        self._kept_warm.add(prefix)
        return "prefix" if prefix in _prefixes_to_come(self._plan, self._states) else "nothing"

    def _delays(self, now: float) -> list[list[float]]:
        shares = list(
            {one.prompt.share for one in self._starting if self._is_cacheable(one.prompt)}
        )
        warm = self._store.warmth.warm_ttls(shares, now) if shares else []
        cold = {share for share, ttl in zip(shares, warm, strict=True) if not ttl}
        interval, ahead = self._job.stagger_seconds, Counter[str]()

        def delay(share: str) -> float:
            position = ahead[share]
            ahead[share] += share in cold
            if interval is not None or not position:
                return position * (interval or 0)
            return HEAD_START_SECONDS + position * FOLLOWER_SECONDS

        return [[delay(one.prompt.share) for _ in range(_width(one))] for one in self._starting]

    def _is_cacheable(self, prompt: Prompt) -> bool:
        agent = self._plan.agents[prompt.agent]
        if not (prompt.share and agent.cache.enabled and agent.cache.warm_up):
            return False
        try:
            least = self._catalogue.capabilities(agent.model).min_cache_tokens
        except InvalidRequest:
            least = 0  # Only the workers have been told of this model.
        tools = sum(len(tool.description) + len(str(tool.input_schema)) for tool in agent.tools)
        return (prompt.shared_chars + tools) / CHARS_PER_TOKEN >= least


def _width(one: _Starting) -> int:
    step = one.prompt.step
    return min(step.concurrency, one.state.runs) if isinstance(step, Step) else 1


def _prefixes_to_come(plan: Plan, states: Mapping[str, StepState]) -> set[object]:
    later = (state for state in states.values() if state.status in ("pending", "waiting"))
    return {plan.voices[agent].prefix for state in later for agent in plan.casts[state.index]}
