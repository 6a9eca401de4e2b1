"""What a resume runs again: what is missing, and what went ahead without it."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import structs

from warmfront.orchestrator.graph.order import Graph, was_left_out
from warmfront.orchestrator.graph.templates import root_of
from warmfront.orchestrator.graph.uses import takes_failures, uses_of
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.records.jobs import StepState
from warmfront.shared.text import digest


def reopened(graph: Graph, states: Mapping[str, StepState]) -> dict[str, StepState]:
    """The missing steps, and all after them. One that succeeded is kept unless its needs change."""
    found: dict[str, StepState] = {}
    for name in (name for wave in graph.waves for name in wave):
        state, before = states[name], [*graph.waits_for[name], *graph.members(name)]
        has_ended_well = state.status == "succeeded" or was_left_out(state)
        if (
            has_ended_well
            and not state.failures_seen
            and not any(other in found for other in before)
        ):
            continue
        is_kept = state.is_kept or state.status == "succeeded"
        found[name] = structs.replace(
            state,
            status="pending",
            failure=None,
            is_kept=is_kept,
            succeeded=state.succeeded if is_kept else 0,
        )
    return {name: found[name] for name in graph.steps if name in found}


def follows_failures(step: AnyStep) -> bool:
    """Whether it runs again when its `failures` change. A plain map keeps its finished items."""
    return step.kind != "loop" and takes_failures(step) and (step.always_runs or step.kind != "map")


def basis_of(
    graph: Graph, states: Mapping[str, StepState], step: AnyStep, failures: Mapping[str, str]
) -> tuple[str, str]:
    """A map's source is apart, since only the items that have changed need run again."""
    source = root_of(step.map_source or "")
    named = (use.root for use in uses_of(step, graph.steps) if use.root in graph.steps)
    earlier = {name for name in named if graph.comes_before(name, step.name)}
    others = {*graph.waits_for[step.name], *earlier} - {source, *graph.members(step.name)}
    ends = [_end_of(name, states[name]) for name in sorted(others)]
    ends += (text for failure in failures.items() for text in failure)
    return digest(*ends)[:12], _end_of(source, states[source]) if source in graph.steps else ""


def on_basis(state: StepState, basis: tuple[str, str]) -> StepState:
    """The state of a step that begins, afresh if it last began after other ends of its needs."""
    if state.basis and state.basis[0] != basis[0]:
        number = 0 if state.kind == "loop" else state.round
        state = structs.replace(state, version=state.version + 1, runs=0, round=number)
    return structs.replace(state, basis=basis, is_kept=False, succeeded=0, transcript="")


def _end_of(name: str, state: StepState) -> str:
    if state.status == "succeeded":
        return f"{name} ran in {state.wave}"
    # A need that has failed again has given nothing new, unless more of its items succeeded.
    return (
        f"{name} has {state.succeeded if state.status == 'failed' and state.kind == 'map' else 0}"
    )
