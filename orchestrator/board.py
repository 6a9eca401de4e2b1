"""The states of a job's steps: read when first needed, and written when changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import structs

from warmfront.orchestrator.plan import Plan
from warmfront.shared.pipeline import Debate
from warmfront.shared.store import Store
from warmfront.shared.work import StepState


class Board(Mapping[str, StepState]):
    def __init__(self, store: Store, job: str, plan: Plan) -> None:
        self._store, self._job, self._plan = store, job, plan
        self._known: dict[str, StepState] = {}
        self.changed: dict[str, StepState] = {}

    def __getitem__(self, name: str) -> StepState:
        return self.read([name])[name]

    def __contains__(self, name: object) -> bool:
        return name in self._plan.steps

    def __iter__(self) -> Iterator[str]:
        return iter(self._plan.steps)

    def __len__(self) -> int:
        return len(self._plan.steps)

    def read(self, names: Iterable[str]) -> dict[str, StepState]:
        """In one round trip."""
        names = list(names)
        missing = [name for name in names if name not in self._known]
        stored = self._store.pipelines.steps(self._job, missing)
        self._known.update({name: stored.get(name) or self._first(name) for name in missing})
        return {name: self._known[name] for name in names}

    def set(self, name: str, state: StepState | None = None, **changes: Any) -> None:
        self._known[name] = self.changed[name] = structs.replace(state or self[name], **changes)

    def _first(self, name: str) -> StepState:
        step, index = self._plan.steps[name], self._plan.index[name]
        if isinstance(step, Debate):
            return StepState(index=index, kind="debate")
        return StepState(index=index, kind="map" if step.map_over else "agent")
