"""A map with a cheaper model: which of its runs join a wave, and which answers are adopted.

The cheaper model's run of an item has an id of its own. The item's run is the large model's, or
else is made with the cheaper one's outcome, so whatever reads a map finds one run for each item.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from msgspec import structs

from warmfront.orchestrator.cascade.policy import Decision, decide
from warmfront.orchestrator.pipeline.launch import BATCH, Picks, Start
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.orchestrator.pipeline.state import never_began, settled
from warmfront.orchestrator.pipeline.values import outcomes_of
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.pipeline import Pipeline, Step
from warmfront.shared.records.jobs import Ask, Outcome, RunSpec, StepState, cheaper_run, run_id
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.shared.store.wave_lock import WaveLock

_MODELS_FAULTS = ("invalid_output", "refused", "truncated", "max_steps", "repeating", "context")


@dataclass(frozen=True)
class _Ended:
    """The outcomes so far, by item."""

    cheap: dict[int, Outcome]
    large: dict[int, Outcome]
    adopted: set[int]


class Cascades:
    def __init__(self, store: Store, catalogue: Catalogue, lock: WaveLock, plan: Plan) -> None:
        self._store, self._catalogue, self._lock, self._plan = store, catalogue, lock, plan
        self._job = lock.job.id
        self._decided: dict[str, Decision] = {}

    def narrowed(self, start: Start) -> Start:
        """With only the runs that are due. Any other step is left as it is."""
        step, state = start.work.step, start.state
        if not (isinstance(step, Step) and step.cheaper_model):
            return start
        present = start.work.present
        if decision := self._decided.get(step.name):
            return _with(start, decision)
        if state.cascade is None:
            return _with(start, self._decide(step, state, present, _Ended({}, {}, set())))
        # A resume. Its first wave is of what had ended, so what failed or has changed runs again.
        ended = self._ended(structs.replace(state, runs=start.runs))
        self._store_all(self._item_run(step, state, item, None) for item in ended.adopted)
        cheap, large = ([n for n in present if n in ran] for ran in (ended.cheap, ended.large))
        again = [item for item in cheap if not _is_beyond_it(ended.cheap[item])]
        picks = Picks(again, large, frozenset(cheap), len(present) - len(large))
        return replace(start, picks=picks)

    def collected(self, step: Step, state: StepState) -> StepState:
        """After a wave. The step stays running until every item has its answer."""
        ended = self._ended(state)
        present = [item for item in range(state.runs) if not _is_omitted(ended.large.get(item))]
        decision = self._decided[step.name] = self._decide(step, state, present, ended)
        new = (item for item in decision.adopted if item not in ended.adopted)
        self._store_all(self._item_run(step, state, item, ended.cheap[item]) for item in new)
        state = structs.replace(state, cascade=decision.report)
        if decision.cheap or decision.large:
            if not self._lock.stopping:
                return state
            state = structs.replace(state, tolerated=0)
        return settled(state, outcomes_of(self._store, self._job, state))

    def _decide(
        self, step: Step, state: StepState, present: Sequence[int], ended: _Ended
    ) -> Decision:
        order = list(present)
        random.Random(f"{self._job} {step.name}").shuffle(order)
        cheap, large = (
            {item: _answer(outcome, step.agree_on) for item, outcome in outcomes.items()}
            for outcomes in (ended.cheap, ended.large)
        )
        ratio = state.cascade.price_ratio if state.cascade else _price_ratio(step, self._catalogue)
        return decide(order, step.agreement, ratio, cheap, large)

    def _ended(self, state: StepState) -> _Ended:
        runs = list(state.run_ids(self._job))
        cheap, own = (
            {item: one for item, one in enumerate(self._store.runs.outcomes(ids)) if one}
            for ids in (map(cheaper_run, runs), runs)
        )
        large = {item: outcome for item, outcome in own.items() if not outcome.is_cheaper}
        return _Ended(cheap, large, own.keys() - large.keys())

    def _item_run(self, step: Step, state: StepState, item: int, cheap: Outcome | None) -> Op:
        """With the cheaper model's outcome or, to take that back, with none."""
        assert step.agent
        name = run_id(self._job, state.index, state.number(item))
        run = RunSpec(
            id=name,
            job=self._job,
            step=step.name,
            session=cheaper_run(name),
            agent=self._plan.cast(step.name)[0],
            agent_name=step.agent.name,
            code=(),
            ask=Ask(text=""),
            item=item,
        )
        outcome = cheap and structs.replace(cheap, is_cheaper=True)
        return self._store.runs.create(run, "adopted" if cheap else "withdrawn", outcome)

    def _store_all(self, ops: Iterator[Op]) -> None:
        while batch := list(islice(ops, BATCH)):
            self._store.wave_locks.prepare(self._lock, batch)


def require_prices(pipeline: Pipeline, catalogue: Catalogue) -> None:
    """So that a misspelt model is found before earlier steps are paid for."""
    for step in pipeline.steps:
        if isinstance(step, Step) and step.cheaper_model:
            _price_ratio(step, catalogue)


def _price_ratio(step: Step, catalogue: Catalogue) -> float:
    assert step.agent and step.cheaper_model
    cheap, large = (catalogue[name].rates(0) for name in (step.cheaper_model, step.agent.model))
    pairs = ((cheap.input, large.input), (cheap.output, large.output))
    return max(ours / theirs if theirs else 1.0 for ours, theirs in pairs)


def _with(start: Start, decision: Decision) -> Start:
    picks = Picks(decision.cheap, decision.large, decision.checked, decision.later)
    return replace(start, picks=picks, state=structs.replace(start.state, cascade=decision.report))


def _is_omitted(outcome: Outcome | None) -> bool:
    return outcome is not None and (outcome.skipped or never_began(outcome.failure))


def _is_beyond_it(cheap: Outcome) -> bool:
    """Such an item is the large model's, so another try would be paid for and not used."""
    return cheap.failure is not None and cheap.failure.kind in _MODELS_FAULTS


def _answer(outcome: Outcome, fields: Iterable[str]) -> str | None:
    if outcome.failure or outcome.json is None:
        return None
    value = json.loads(outcome.json, parse_float=_number)
    named = {path: _field(value, path) for path in fields}
    return json.dumps(named or value, sort_keys=True, ensure_ascii=False)


def _number(text: str) -> float:
    """So that 2.0 agrees with 2."""
    return int(value) if (value := float(text)).is_integer() else value


def _field(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
