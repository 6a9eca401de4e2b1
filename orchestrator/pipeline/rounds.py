"""Takes a loop from round to round. Each method returns the steps to look at again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import structs

from warmfront.orchestrator.graph.order import Graph, has_ended
from warmfront.orchestrator.pipeline.conditions import Conditions
from warmfront.orchestrator.pipeline.loops import as_it_last_ran, in_round
from warmfront.orchestrator.pipeline.state import StepStates, gravest
from warmfront.shared.definitions.pipeline import AnyStep, Loop


@dataclass(frozen=True)
class Rounds:
    graph: Graph
    states: StepStates
    conditions: Conditions
    report: Callable[..., None]

    def begin(self, loop: Loop) -> list[str]:
        """A loop that is resumed goes on in the round that it had reached."""
        self.states.set(loop.name, status="running", ended_by=None)
        if not self.states[loop.name].round:
            return self._open(loop, 1)
        members = self.states.read(self.graph.members(loop.name))
        return [*(name for name, state in members.items() if not has_ended(state)), loop.name]

    def end(self, loop: Loop) -> list[str]:
        """For when all the steps of a round have ended."""
        members, number = (
            self.states.read(self.graph.members(loop.name)),
            self.states[loop.name].round,
        )
        self.states.set(loop.name, wave=max(state.wave or 0 for state in members.values()) or None)
        if failure := gravest(members):
            self.states.set(loop.name, status="failed", failure=failure)
            return []
        holds = bool(loop.until) and self.conditions.holds(loop, "until")
        if not holds and number < loop.max_rounds:
            return self._open(loop, number + 1)
        self.states.set(loop.name, status="succeeded", ended_by="until" if holds else "max_rounds")
        for name, state in members.items():
            self.states.set(name, as_it_last_ran(state), reported=state.reported)
        return []

    def abandon(self, step: AnyStep) -> list[str]:
        """The steps of a loop that does not run end as it did."""
        state, members = self.states[step.name], self.states.read(self.graph.members(step.name))
        if state.status == "succeeded" or (state.status == "failed" and state.round):
            return []
        failure = state.failure and structs.replace(state.failure, kind="skipped")
        unrun = [name for name, member in members.items() if not has_ended(member)]
        for name in unrun:
            self.states.set(name, status="skipped", failure=failure)
        return [*unrun, step.name] if unrun else []

    def _open(self, loop: Loop, number: int) -> list[str]:
        members = self.states.read(self.graph.members(loop.name))
        for name, state in members.items():
            self.states.set(name, in_round(state, number))
        self.states.set(loop.name, round=number)
        self.report("loop.round", loop.name, round=number)
        return [*members, loop.name]
