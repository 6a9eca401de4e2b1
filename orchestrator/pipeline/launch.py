"""Creates the runs of one wave, and staggers those that share a cold prefix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec import structs

from warmfront.orchestrator.graph.order import has_ended
from warmfront.orchestrator.graph.outlook import Outlook
from warmfront.orchestrator.graph.templates import SKIPPED, root_of
from warmfront.orchestrator.pipeline.calls import Calls
from warmfront.orchestrator.pipeline.item_documents import HEADING, ItemDocuments
from warmfront.orchestrator.pipeline.kinds import KINDS, Turn
from warmfront.orchestrator.pipeline.layout import Layout, split_task
from warmfront.orchestrator.pipeline.loops import keeps_session
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.prompts import Prompt
from warmfront.orchestrator.pipeline.state import NOT_STARTED
from warmfront.orchestrator.pipeline.values import Inputs, Values
from warmfront.orchestrator.pipeline.work import Work
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.pipeline import Step, WorkStep
from warmfront.shared.errors import Failure, InvalidRequest
from warmfront.shared.records.batches import Schedule
from warmfront.shared.records.jobs import (
    Ask,
    FollowUp,
    Outcome,
    RunSpec,
    StepState,
    cheaper_run,
    lane_id,
    run_id,
)
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op, pack
from warmfront.shared.store.wave_lock import WaveLock
from warmfront.shared.text import CHARS_PER_TOKEN, digest

# The countdown only puts the leader first. Followers then wait for its response to begin.
HEAD_START_SECONDS = 0.03
FOLLOWER_SECONDS = 0.001
BATCH, BATCH_BYTES = 250, 8_000_000
FUNCTION_SECONDS = 3600
"""The time-out of a function step that states none, as for a tool."""


@dataclass(frozen=True)
class Picks:
    """The items that each model answers in this wave, of a map with a cheaper model."""

    cheap: Sequence[int]
    large: Sequence[int]
    checked: Collection[int]
    """Of `large`, those that the cheaper model answers too."""
    later: int
    """How many items wait for later waves."""

    def id_ends(self, state: StepState) -> list[str]:
        cheap, large = ([str(state.number(n)) for n in one] for one in (self.cheap, self.large))
        return [*map(cheaper_run, cheap), *large]


@dataclass(frozen=True)
class Start:
    """A step that joins the wave."""

    work: Work
    state: StepState
    said: Sequence[str] = ()
    """In a debate, the turns so far."""
    picks: Picks | None = None
    matches: Sequence[Op] = ()
    """They store which run each item of a map has."""

    @property
    def runs(self) -> int:
        """With those that it has made already."""
        return len(self.said) + self.work.runs

    @property
    def numbers(self) -> range:
        """Of its new runs, unless a resume has moved a map's items."""
        return range(self.state.first + len(self.said), self.state.first + self.runs)

    @property
    def width(self) -> int:
        step = self.work.step
        return KINDS[step.kind].width(step, self.work.runs)

    @property
    def turn(self) -> Turn:
        return KINDS[self.work.step.kind].turn(self.work.step, len(self.said))


class Launch:
    def __init__(
        self, store: Store, catalogue: Catalogue, lock: WaveLock, plan: Plan, wave: int
    ) -> None:
        self._store, self._catalogue, self._lock = store, catalogue, lock
        self._job, self._plan, self._wave = lock.job, plan, wave
        self._held: set[str] = set()
        self._schedules: dict[str, Schedule] = {}
        self._kept_warm: set[Hashable] = set()
        self._item_layouts: Mapping[tuple[str, int], Layout] = {}

    def prepare(
        self,
        wave: Sequence[Start],
        layouts: Mapping[str, Layout],
        states: Mapping[str, StepState],
        now: float,
    ) -> list[Op]:
        """Stores a large wave in batches. Returns the operations that start its runs."""
        if self._job.due:
            inputs = Inputs(self._store, self._job.inputs)
            starting = {start.work.step.name: len(start.numbers) for start in wave}
            known = self._lists_made(states) | starting
            outlook = Outlook(self._plan.graph, lambda path: len(inputs.at(path)), known)
            self._schedules = {name: outlook.schedule(name) for name in starting}
        elif prompts := [start.work for start in wave if isinstance(start.work, Prompt)]:
            # With a due time the calls may wait in batches, for longer than a cache lasts.
            documents = ItemDocuments(self._store, self._catalogue, self._plan)
            self._item_layouts = documents.layouts(prompts, layouts, now)
        creation = (op for start in wave for op in self._creation(start, layouts))
        batch: list[Op] = []
        size = 0
        for operation in creation:
            batch.append(operation)
            size += sum(len(value) for value in operation[1].values() if isinstance(value, bytes))
            if len(batch) == BATCH or size > BATCH_BYTES:
                self._store.wave_locks.prepare(self._lock, batch)
                batch, size = [], 0
        for start, delays in zip(wave, self._delays(wave, layouts, now), strict=True):
            runs, lane = self._store.runs, (self._job.id, start.state.index)
            if start.picks:
                batch.append(runs.start_listed(*lane, start.picks.id_ends(start.state), delays))
            elif start.state.offsets:
                ends = [str(start.state.number(place)) for place in range(start.runs)]
                batch.append(runs.start_listed(*lane, ends, delays))
            else:
                batch.append(runs.start(*lane, start.numbers, delays))
        return batch

    def _lists_made(self, states: Mapping[str, StepState]) -> dict[str, int]:
        """The items of each map that has yet to begin, if a step has made its list."""
        graph, lengths = self._plan.graph, {}
        values = Values(self._store, self._job, graph, states)
        for name, step in graph.steps.items():
            source = step.map_source
            if not (source and root_of(source) in graph.steps and states[name].status == "pending"):
                continue
            if has_ended(states[root_of(source)]):
                with suppress(InvalidRequest):  # The map reports a missing list when it begins.
                    if isinstance(items := values.items(source, name), list):
                        lengths[name] = len(items)
        return lengths

    def _creation(self, start: Start, layouts: Mapping[str, Layout]) -> Iterator[Op]:
        work = start.work
        yield from start.matches
        if isinstance(work, Calls):
            yield from self._calls(start, work)
        elif isinstance(work, Prompt):
            yield from self._tasks(start, work, layouts[work.step.name])
        for place, item in work.omitted():
            failure = item if isinstance(item, Failure) else NOT_STARTED
            outcome = Outcome(skipped=True) if item is SKIPPED else Outcome(failure=failure)
            why = digest(pack(outcome))[:16]
            yield self._store.runs.create(self._run(start, place), why, outcome, self._wave)

    def _run(self, start: Start, place: int) -> RunSpec:
        """What runs of every kind have."""
        step = start.work.step
        name = run_id(self._job.id, start.state.index, start.state.number(len(start.said) + place))
        return RunSpec(
            id=name,
            job=self._job.id,
            step=step.name,
            session=name,
            agent="",
            agent_name="",
            code=(),
            ask=Ask(text=""),
            item=None if start.work.items is None else place,
            round=start.state.round,
            retries=step.retries,
            timeout_seconds=step.timeout_seconds,
        )

    def _create(self, start: Start, run: RunSpec, *given: str) -> Op:
        """A run that has succeeded with the same things `given` is not run again."""
        version = start.state.version
        run = structs.replace(run, ask=structs.replace(run.ask, version=version))
        inputs = digest(*given, *[str(version)] * bool(version))[:16]
        return self._store.runs.create(run, inputs, wave=self._wave)

    def _calls(self, start: Start, work: Calls) -> Iterator[Op]:
        ref, hold = self._store.blobs.hold(f"job:{self._job.id}", pack(work.call))
        yield hold
        given = work.fingerprint
        for place in work.present:
            run = structs.replace(
                self._run(start, place),
                function=ref,
                agent_name=work.call.function["name"],
                ask=Ask(text=work.texts.get(place, "")),
                timeout_seconds=work.step.timeout_seconds or FUNCTION_SECONDS,
            )
            yield self._create(start, run, given, run.ask.text)

    def _tasks(self, start: Start, prompt: Prompt, layout: Layout) -> Iterator[Op]:
        step, turn, index = prompt.step, start.turn, start.state.index
        heading = [HEADING] if self._item_layouts else []
        for section in [*layout.shared, *heading] if turn.opens_session else ():
            if section.ref not in self._held:
                self._held.add(section.ref)
                yield self._store.blobs.hold(f"job:{self._job.id}", section.text.encode())[1]
        given, share = prompt.fingerprint, layout.share
        lane, in_rounds = lane_id(self._job.id, index), keeps_session(self._plan.graph, step)
        picks, schedule = start.picks, self._schedule(start)
        cheap, large = (set(picks.cheap), set(picks.large)) if picks else (set(), set())
        for task in prompt.tasks(layout.template, cheap | large if picks else None):
            task = task._replace(text=KINDS[step.kind].message(step, task.text, start.said))
            # A map's only item is laid out as a lone task, and a resume may add others.
            is_alone = prompt.items is not None and prompt.runs == 1
            text = prompt.fill(split_task(step.task)[1]).text if is_alone else task.text
            inputs = given, text, *(media.ref for media in task.documents)
            run = self._run(start, task.place)
            own = self._item_layouts.get((step.name, task.place), layout)
            session = turn.session or (f"rounds{task.place}" if in_rounds else "")
            run = structs.replace(
                run,
                session=f"{lane}.{session}" if session else run.id,
                agent=prompt.agent,
                agent_name=self._plan.agents[prompt.agent].name,
                code=(str(self._plan.code_numbers[index] + turn.member),),
                ask=own.ask(task) if turn.opens_session else Ask(text=task.text),
                setup=own.setup,
                follow_up=self._follow_up(start, layout, task.place, in_rounds),
                share=share if own is layout else own.share,
                schedule=schedule,
                is_check=picks is not None and task.place in picks.checked,
            )
            if task.place in cheap:
                yield self._create(start, _on_cheaper_model(run, step), *inputs)
            if task.place in large or not picks:
                yield self._create(start, run, *inputs)

    def _schedule(self, start: Start) -> Schedule | None:
        """Both models may yet have to answer each item of a later round."""
        schedule = self._schedules.get(start.work.step.name)
        if not (schedule and start.picks):
            return schedule
        calls = 2 * math.ceil(start.picks.later / schedule.width) + 1
        waiting = start.work.step.cast[0].model, start.picks.later * schedule.rounds
        return structs.replace(
            schedule,
            later_calls=schedule.later_calls + calls * schedule.rounds,
            other_calls=(*schedule.other_calls, waiting),
        )

    def _follow_up(self, start: Start, layout: Layout, place: int, in_rounds: bool) -> FollowUp:
        """One run of the wave answers for each prefix that a later wave needs."""
        name, prefix = start.work.step.name, layout.system.prefix
        has_next_round = in_rounds and start.state.round < self._plan.graph.loop_of[name].max_rounds
        if start.turn.has_next or has_next_round:
            return "turn"
        needed_later = self._plan.last_use.get(prefix, 0) > self._plan.depth[name]
        if not needed_later or place != start.work.present[-1] or prefix in self._kept_warm:
            return "nothing"
        self._kept_warm.add(prefix)
        return "prefix"

    def _delays(
        self, wave: Sequence[Start], layouts: Mapping[str, Layout], now: float
    ) -> Iterator[list[float]]:
        shares = [self._awaited(start, layouts.get(start.work.step.name)) for start in wave]
        distinct = list(set(shares) - {""})
        warm = self._store.prefix_cache.warm_ttls(distinct, now) if distinct else []
        cold = {share for share, ttl in zip(distinct, warm, strict=True) if not ttl}
        ahead = Counter[str]()
        for start, share in zip(wave, shares, strict=True):
            places = range(ahead[share], ahead[share] + start.width)
            ahead[share] += start.width
            yield [self._delay(place if share in cold else 0) for place in places]

    def _delay(self, place: int) -> float:
        if self._job.stagger_seconds is not None:
            return place * self._job.stagger_seconds
        return place and HEAD_START_SECONDS + place * FOLLOWER_SECONDS

    def _awaited(self, start: Start, layout: Layout | None) -> str:
        """The prefix that waiting for another run would get it from the cache, if any."""
        if not (layout and isinstance(start.work, Prompt)):
            return ""
        agent = self._plan.agents[start.work.agent]
        if not (start.turn.opens_session and agent.cache.enabled and agent.cache.warm_up):
            return ""
        try:
            least = self._catalogue.capabilities(agent.model).min_cache_tokens
        except InvalidRequest:
            least = 0  # Only the workers have been told of this model.
        tools = sum(len(tool.description) + len(str(tool.input_schema)) for tool in agent.tools)
        return layout.share if (layout.shared_chars + tools) / CHARS_PER_TOKEN >= least else ""


def _on_cheaper_model(run: RunSpec, step: WorkStep) -> RunSpec:
    assert isinstance(step, Step) and step.cheaper_model
    return structs.replace(
        run,
        id=cheaper_run(run.id),
        session=cheaper_run(run.id),
        cheaper_model=step.cheaper_model,
        is_check=False,
        follow_up="nothing",
        share=run.share and digest(run.share, step.cheaper_model),
    )
