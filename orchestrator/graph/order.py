"""The order of a pipeline's steps, with those of its loops among them, and which can run."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, reduce
from operator import or_

from warmfront.orchestrator.graph.templates import ITEM_NAMES
from warmfront.orchestrator.graph.uses import uses_of
from warmfront.shared import limits
from warmfront.shared.definitions.pipeline import LOOP_FIELDS, AnyStep, Loop, Pipeline
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.jobs import StepState


class StepError(InvalidRequest):
    """A mistake in one field of one step."""

    def __init__(self, step: str, field: str, problem: str) -> None:
        super().__init__(step, field, problem)
        self.step, self.field, self._problem = step, field, problem

    def __str__(self) -> str:
        return f"Step {self.step!r}: {self._problem}"


class Graph:
    """Refuses steps that cannot run."""

    def __init__(self, pipeline: Pipeline) -> None:
        steps = pipeline.all_steps
        _check_names(steps)
        self.steps = {step.name: step for step in steps}
        """Those of a loop have the needs that they imply."""
        loops = [step for step in steps if isinstance(step, Loop)]
        self.loop_of = {step.name: loop for loop in loops for step in loop.steps}
        for loop in loops:
            self.steps.update((step.name, step) for step in _with_implied_needs(loop))
        self.index = {name: number for number, name in enumerate(self.steps)}
        self.waits_for = {name: self._waits_for(step) for name, step in self.steps.items()}
        """What must end before a step begins. A loop waits on behalf of its steps."""
        self.waves = self._waves()
        """The steps by how far they are from the start."""

    def members(self, name: str) -> list[str]:
        """The steps of a loop."""
        step = self.steps[name]
        return [member.name for member in step.steps] if isinstance(step, Loop) else []

    def are_in_one_loop(self, one: str, other: str) -> bool:
        return one in self.loop_of and self.loop_of[one] is self.loop_of.get(other)

    def comes_before(self, earlier: str, name: str) -> bool:
        """Whether it ends before the other step ends, in the same round if they share a loop."""
        return bool(self._ancestors[name] >> self.index[earlier] & 1)

    @cached_property
    def _ancestors(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for name in (name for wave in self.waves for name in wave):
            found[name] = reduce(or_, (found[n] | 1 << self.index[n] for n in self._after(name)), 0)
        return found

    def _waits_for(self, step: AnyStep) -> list[str]:
        if step.name in self.loop_of:
            return [need for need in step.needs if self.are_in_one_loop(step.name, need)]
        members = self.members(step.name)
        inner = (n for member in members for n in self.steps[member].needs if n not in members)
        needs = (self.loop_of[n].name if n in self.loop_of else n for n in (*step.needs, *inner))
        return list(dict.fromkeys(needs))

    def _after(self, name: str) -> list[str]:
        loop = self.loop_of.get(name)
        start = self.waits_for[loop.name] if loop else []
        return [*self.waits_for[name], *start, *self.members(name)]

    def _waves(self) -> list[list[str]]:
        sorter = graphlib.TopologicalSorter({name: self._after(name) for name in self.steps})
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            raise StepError(cycle[0], "needs", f"it is in a cycle: {' -> '.join(cycle)}.") from None
        found = []
        while ready := sorter.get_ready():
            found.append(sorted(ready, key=self.index.__getitem__))
            sorter.done(*ready)
        return found


def _check_names(steps: Collection[AnyStep]) -> None:
    limits.require_within("steps in a pipeline", len(steps), limits.PIPELINE_STEPS)
    names = Counter(step.name for step in steps)
    for step in steps:
        if names[step.name] > 1:
            raise StepError(step.name, "name", "another step has this name.")
        if step.name in ITEM_NAMES:
            raise StepError(step.name, "name", "maps use this name for the current item.")
        for member in step.steps if isinstance(step, Loop) else ():
            if member.name in LOOP_FIELDS:
                raise StepError(member.name, "name", "a loop's output has a field of this name.")
        for need in step.needs:
            if need not in names:
                problem = f"it needs {need!r}, and there is no such step."
                raise StepError(step.name, "needs", problem + did_you_mean(need, names))


def _with_implied_needs(loop: Loop) -> Iterator[AnyStep]:
    """A step needs those before it that it names. One with no needs has the loop's."""
    needs = {step.name: list(step.needs) for step in loop.steps}

    def reached_from(name: str) -> set[str]:
        found, pending = set[str](), [name]
        while pending:
            new = set(needs.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

    earlier: set[str] = set()
    for step in loop.steps:
        own = needs[step.name]
        for use in uses_of(step, needs):
            if use.root in earlier - {*own} and step.name not in reached_from(use.root):
                own.append(use.root)
        earlier.add(step.name)
        inherited = {"needs": loop.needs, "barrier": loop.barrier}
        yield step.model_copy(update={"needs": tuple(own)} if own else inherited)


def has_ended(state: StepState) -> bool:
    return state.status in ("succeeded", "failed", "skipped")


def was_left_out(state: StepState) -> bool:
    """By a condition, its own or one upstream, and not by a failure."""
    return state.status == "skipped" and state.failure is None


def barrier_is_met(step: AnyStep, needs: Collection[float]) -> bool:
    """`needs` has the share of each need that succeeded."""
    met = sum(needs)
    if step.barrier == "always" or not needs:
        return True
    if step.barrier == "all":
        return met == len(needs)
    return met > len(needs) / 2 if step.barrier == "majority" else met > 0


def tolerates_failure(pipeline: Pipeline, dependants: Iterable[AnyStep]) -> bool:
    """Whether the job goes on: by its policy, or because all that need a step can do without."""
    # A step that always runs does so even when the job stops.
    barriers = {step.barrier for step in dependants} - {"always"}
    return pipeline.on_failure == "continue" or bool(barriers and "all" not in barriers)
