"""A map's items in the order that they end, read from the job's events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warmfront.orchestrator.client.results import Item, item_of
from warmfront.orchestrator.graph.order import Graph
from warmfront.shared.definitions.agent import Agent, adapter_of
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.events import Event
from warmfront.shared.store import Store

_ENDS = ("run.succeeded", "run.failed", "run.skipped", "run.moved")
AT_ONCE = 100


@dataclass(frozen=True, kw_only=True)
class FinishedItem(Item):
    step: str
    index: int
    """Its place in the list."""
    round: int = 0
    cursor: str
    """Pass it as `after` to go on with the next."""


class ItemReader:
    def __init__(
        self, store: Store, job: str, definition: Agent | Pipeline | None, step: str | None
    ) -> None:
        if not isinstance(definition, Pipeline):
            raise InvalidRequest(f"Job {job} is no pipeline, so it has no items.")
        graph, self._store = Graph(definition), store
        self.step = _the_map(step, [name for name, one in graph.steps.items() if one.map_source])
        self._type = adapter_of(graph.steps[self.step].output_type)
        self._last = graph.loop_of[self.step].name if self.step in graph.loop_of else self.step
        self.has_ended = False
        """Whether the events so far end with the map's last item, or that of its loop."""

    def items_in(self, events: Sequence[Event]) -> Iterator[FinishedItem]:
        for event in events:
            if event.type == "job.resumed" or event.step == self._last:
                self.has_ended = event.type.startswith("step.")
        # A sub-agent's id goes on from its parent's.
        ends = [
            e
            for e in events
            if e.type in _ENDS and e.step == self.step and str(e.run).count(".") == 2
        ]
        for start in range(0, len(ends), AT_ONCE):
            some = ends[start : start + AT_ONCE]
            runs = {run.spec.id: run for run in self._store.runs.records(str(e.run) for e in some)}
            for event in some:
                run = runs.get(str(event.run))
                if not (run and run.outcome) or run.spec.item is None:
                    continue
                # One that a resume has run again, or moved, comes at the last of these.
                was_moved = (run.moved_at or 0) > (run.ended_at or 0)
                last = run.moved_at if was_moved else run.ended_at
                if event.at == last and was_moved == (event.type == "run.moved"):
                    yield FinishedItem(
                        **vars(item_of(run.outcome, self._type)),
                        step=self.step,
                        index=run.spec.item,
                        round=run.spec.round,
                        cursor=event.id,
                    )


def _the_map(name: str | None, maps: Sequence[str]) -> str:
    if name in maps or (name is None and len(maps) == 1):
        return name or maps[0]
    if not maps:
        raise InvalidRequest("The pipeline has no map, so it has no items.")
    if name is None:
        raise InvalidRequest(f"The pipeline has {len(maps)} maps. Name one: {', '.join(maps)}")
    hint = did_you_mean(name, maps) or f" Its maps are {', '.join(maps)}."
    raise InvalidRequest(f"The pipeline has no map {name!r}.{hint}")
