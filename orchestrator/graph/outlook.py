"""How many calls each step is likely to make, and how many must follow it, before any has run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.graph.templates import root_of
from warmfront.shared.definitions.pipeline import Debate, Step
from warmfront.shared.records.batches import Schedule
from warmfront.shared.tiers.timing import rounds_of

ASSUMED_ITEMS = 25
"""In a list that a step will make."""


class Extent(NamedTuple):
    runs: int
    width: int
    rounds: int
    """The calls of one run."""
    repeats: int
    """The most rounds of its loop."""
    is_guessed: bool

    @property
    def in_a_row(self) -> int:
        return math.ceil(self.runs / self.width) * self.rounds


class Outlook:
    def __init__(
        self, graph: Graph, length_of: Callable[[str], int], known: Mapping[str, int]
    ) -> None:
        """`length_of` is for the path of an input. `known` has the items of some maps, by step."""
        self._graph, self._length_of, self._known = graph, length_of, known
        self.extents: dict[str, Extent] = {}
        self._later: dict[str, int] = {}
        self._calls_left: dict[str, Counter[str]] = {}
        for name in (name for wave in graph.waves for name in wave):
            self.extents[name] = self._extent(name)
        later, calls = 0, Counter[str]()
        for wave in reversed(graph.waves):
            for name in wave:
                calls = calls + self._calls(name, self.extents[name].repeats)
            self._later |= dict.fromkeys(wave, later)
            self._calls_left |= dict.fromkeys(wave, calls)
            extents = [self.extents[name] for name in wave]
            later += max(extent.in_a_row * extent.repeats for extent in extents)

    def schedule(self, name: str) -> Schedule:
        """A loop is taken to have all of its rounds before it, and a debate all of its turns."""
        extent, later = self.extents[name], self._later[name]
        if loop := self._graph.loop_of.get(name):
            later += sum(self.extents[s.name].in_a_row for s in loop.steps) * (extent.repeats - 1)
        others = self._calls_left[name]
        if isinstance(self._graph.steps[name], Debate):
            later += extent.in_a_row
        else:
            others = others - self._calls(name, 1)
        return Schedule(extent.width, extent.rounds, later, tuple(others.items()))

    def _calls(self, name: str, repeats: int) -> Counter[str]:
        """By model."""
        extent, cast, calls = self.extents[name], self._graph.steps[name].cast, Counter[str]()
        for agent in cast:
            calls[agent.model] += math.ceil(extent.runs / len(cast)) * extent.rounds * repeats
        return calls

    def _extent(self, name: str) -> Extent:
        step, loop = self._graph.steps[name], self._graph.loop_of.get(name)
        rounds, repeats = max(map(rounds_of, step.cast), default=0), loop.max_rounds if loop else 1
        if isinstance(step, Debate):
            turns = len(step.agents) * step.rounds + bool(step.judge)
            return Extent(turns, 1, rounds, repeats, False)
        if not (isinstance(step, Step) and (source := step.map_source)):
            return Extent(1, 1, rounds, repeats, False)
        runs, is_guessed = ASSUMED_ITEMS, True
        if name in self._known:
            runs, is_guessed = self._known[name], False
        elif root_of(source) not in self._graph.steps:
            runs, is_guessed = self._length_of(source), False
        elif source in self.extents and self._graph.steps[source].map_source:
            runs, is_guessed = self.extents[source].runs, self.extents[source].is_guessed
        return Extent(runs, step.concurrency, rounds, repeats, is_guessed)
