"""Creates the runs of one wave, and staggers those that share a cold prefix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.layout import Layout
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.prompts import Prompt
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.jobs import Ask, FollowUp, RunSpec, lane_id, run_id
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.shared.store.wave_lock import WaveLock
from warmfront.shared.text import CHARS_PER_TOKEN, digest

# The countdown only puts the leader first. Followers then wait for its response to begin.
HEAD_START_SECONDS = 0.03
FOLLOWER_SECONDS = 0.001
BATCH, BATCH_BYTES = 250, 8_000_000


@dataclass(frozen=True)
class Start:
    """A step that joins the wave."""

    prompt: Prompt
    said: Sequence[str] = ()
    """In a debate, the turns so far."""

    @property
    def numbers(self) -> range:
        return range(len(self.said), len(self.said) + self.prompt.runs)

    @property
    def width(self) -> int:
        step = self.prompt.step
        return KINDS[step.kind].width(step, self.prompt.runs)

    @property
    def opens_session(self) -> bool:
        step = self.prompt.step
        return KINDS[step.kind].turn(step, len(self.said)).opens_session


class Launch:
    def __init__(self, store: Store, catalogue: Catalogue, lock: WaveLock, plan: Plan) -> None:
        self._store, self._catalogue, self._lock = store, catalogue, lock
        self._job, self._plan = lock.job, plan
        self._held: set[str] = set()
        self._kept_warm: set[Hashable] = set()

    def prepare(self, wave: Sequence[tuple[Start, Layout]], now: float) -> list[Op]:
        """Stores a large wave in batches. Returns the operations that start its runs."""
        creation = (op for start, layout in wave for op in self._creation(start, layout))
        batch: list[Op] = []
        size = 0
        for operation in creation:
            batch.append(operation)
            size += sum(len(value) for value in operation[1].values() if isinstance(value, bytes))
            if len(batch) == BATCH or size > BATCH_BYTES:
                self._store.wave_locks.prepare(self._lock, batch)
                batch, size = [], 0
        for (start, _), delays in zip(wave, self._delays(wave, now), strict=True):
            index = self._plan.index[start.prompt.step.name]
            batch.append(self._store.runs.start(self._job.id, index, start.numbers, delays))
        return batch

    def _creation(self, start: Start, layout: Layout) -> Iterator[Op]:
        prompt, step, job = start.prompt, start.prompt.step, self._job.id
        for section in layout.shared if start.opens_session else ():
            if section.ref not in self._held:
                self._held.add(section.ref)
                yield self._store.blobs.hold(f"job:{job}", section.text.encode())[1]
        index, given, share = self._plan.index[step.name], prompt.fingerprint, layout.share
        for position, task in prompt.tasks(layout.template):
            number, kind = start.numbers[position], KINDS[step.kind]
            name, turn = run_id(job, index, number), kind.turn(step, number)
            task = kind.message(step, task, start.said)
            run = RunSpec(
                id=name,
                job=job,
                step=step.name,
                session=f"{lane_id(job, index)}.{turn.session}" if turn.session else name,
                agent=prompt.agent,
                agent_name=self._plan.agents[prompt.agent].name,
                code=(str(self._plan.code_numbers[index] + turn.member),),
                ask=layout.ask(task) if start.opens_session else Ask(text=task),
                setup=layout.setup,
                item=None if prompt.items is None else number,
                follow_up=self._follow_up(start, layout, number),
                share=share,
                retries=step.retries,
                timeout_seconds=step.timeout_seconds,
            )
            yield self._store.runs.create(run, digest(given, task)[:16])

    def _follow_up(self, start: Start, layout: Layout, number: int) -> FollowUp:
        """One run of the wave answers for each prefix that a later wave needs."""
        step, prefix = start.prompt.step, layout.system.prefix
        if KINDS[step.kind].turn(step, number).has_next:
            return "turn"
        needed_later = self._plan.last_use.get(prefix, 0) > self._plan.depth[step.name]
        if not needed_later or number != start.numbers[-1] or prefix in self._kept_warm:
            return "nothing"
        self._kept_warm.add(prefix)
        return "prefix"

    def _delays(self, wave: Sequence[tuple[Start, Layout]], now: float) -> Iterator[list[float]]:
        shares = [layout.share if self._can_wait(start, layout) else "" for start, layout in wave]
        distinct = list(set(shares) - {""})
        warm = self._store.prefix_cache.warm_ttls(distinct, now) if distinct else []
        cold = {share for share, ttl in zip(distinct, warm, strict=True) if not ttl}
        ahead = Counter[str]()
        for (start, _), share in zip(wave, shares, strict=True):
            places = range(ahead[share], ahead[share] + start.width)
            ahead[share] += start.width
            yield [self._delay(place if share in cold else 0) for place in places]

    def _delay(self, place: int) -> float:
        if self._job.stagger_seconds is not None:
            return place * self._job.stagger_seconds
        return place and HEAD_START_SECONDS + place * FOLLOWER_SECONDS

    def _can_wait(self, start: Start, layout: Layout) -> bool:
        """Whether waiting for another run would get it a cached prefix."""
        agent = self._plan.agents[start.prompt.agent]
        if not (start.opens_session and agent.cache.enabled and agent.cache.warm_up):
            return False
        try:
            least = self._catalogue.capabilities(agent.model).min_cache_tokens
        except InvalidRequest:
            least = 0  # Only the workers have been told of this model.
        tools = sum(len(tool.description) + len(str(tool.input_schema)) for tool in agent.tools)
        return (layout.shared_chars + tools) / CHARS_PER_TOKEN >= least
