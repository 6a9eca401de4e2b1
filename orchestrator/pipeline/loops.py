"""What sets a step in a loop apart: its state in each round, its session, and its feedback."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import structs

from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.graph.templates import root_of
from warmfront.orchestrator.graph.uses import uses_of, values_named
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.records.jobs import StepState


def in_round(state: StepState, number: int) -> StepState:
    """A step of a loop as the round begins. Its new runs are numbered on from the old."""
    ran = structs.replace(state, previous=None) if state.status == "succeeded" else state.previous
    return StepState(
        index=state.index,
        kind=state.kind,
        first=state.all_runs,
        round=number,
        previous=ran if number > 1 else None,
        reported=state.reported,
        version=state.version,
        first_wave=state.first_wave,
    )


def as_it_last_ran(state: StepState) -> StepState:
    """Once its loop has ended, a step that the last round skipped has its earlier output."""
    return state.previous if state.status == "skipped" and state.previous else state


def keeps_session(graph: Graph, step: AnyStep) -> bool:
    """An item of a map does if its place holds the same item in every round."""
    if step.name not in graph.loop_of or not step.cast:
        return False
    source = root_of(step.map_source or "")
    while graph.are_in_one_loop(step.name, source):
        if not (earlier := graph.steps[source].map_source):
            return False
        source = root_of(earlier)
    return True


def goes_on_with_session(graph: Graph, state: StepState, step: AnyStep) -> bool:
    """Whether each of its sessions is sure to hold the inputs that no round changes."""
    before = state.previous
    if before is None or step.kind == "debate" or not keeps_session(graph, step):
        return False
    return step.kind != "map" or (before.succeeded == before.runs and not _may_skip(graph, step))


def cue(graph: Graph, state: StepState, name: str) -> str:
    if state.round < 2:
        return ""
    return f"[Round {state.round} of at most {graph.loop_of[name].max_rounds}.]"


def feedback_for(
    graph: Graph, states: Mapping[str, StepState], step: AnyStep
) -> tuple[list[str], list[str]]:
    """The steps whose last round it hears without naming them: whole, and item by item."""
    if (loop := graph.loop_of.get(step.name)) is None:
        return [], []
    judges = {use.root for use in uses_of(loop, graph.steps) if use.field == "until"}
    known = {step.name, *map(root_of, values_named(step))}

    def is_feedback(other: str) -> bool:
        before = states[other].previous
        if other in known or graph.comes_before(other, step.name) or before is None:
            return False
        # One judge is not told what another said.
        is_verdict = other in judges and step.name not in judges
        follows = is_verdict or graph.comes_before(step.name, other)
        return follows and before.round == states[step.name].round - 1

    heard = list(filter(is_feedback, graph.members(loop.name)))
    origin = step.map_source and _origin(graph, step)
    by_item = [name for name in heard if origin and _origin(graph, graph.steps[name]) == origin]
    return [name for name in heard if name not in by_item], by_item


def _origin(graph: Graph, step: AnyStep) -> str:
    """The list that a chain of maps begins with. Their items are in its order."""
    source = step.map_source or ""
    earlier = graph.steps.get(source)
    return _origin(graph, earlier) if earlier and earlier.map_source else source


def _may_skip(graph: Graph, step: AnyStep) -> bool:
    earlier = graph.steps.get(step.map_source or "")
    is_inner = earlier and graph.are_in_one_loop(step.name, earlier.name)
    return bool(step.when or (earlier and is_inner and _may_skip(graph, earlier)))
