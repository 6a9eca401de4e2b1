"""Whether a pipeline's steps fit together, and which of them can run."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from typing import Any

from warmfront.orchestrator.graph.templates import (
    GAP,
    ITEM_NAMES,
    expression_in,
    follow,
    item_text,
    paths_in,
    root_of,
)
from warmfront.shared import limits
from warmfront.shared.definitions.agent import schema_of
from warmfront.shared.definitions.pipeline import AnyStep, Pipeline
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.jobs import StepState


class StepError(InvalidRequest):
    """A mistake in one field of one step."""

    def __init__(self, step: str, field: str, problem: str) -> None:
        super().__init__(step, field, problem)
        self.step, self.field, self._problem = step, field, problem

    def __str__(self) -> str:
        return f"Step {self.step!r}: {self._problem}"


def waves(pipeline: Pipeline) -> list[list[str]]:
    """The steps by how far they are from the start. Refuses a graph that cannot run."""
    names = Counter(step.name for step in pipeline.steps)
    for step in pipeline.steps:
        if names[step.name] > 1:
            raise StepError(step.name, "name", "another step has this name.")
        if step.name in ITEM_NAMES:
            raise StepError(step.name, "name", "maps use this name for the current item.")
        for need in step.needs:
            if need not in names:
                problem = f"it needs {need!r}, and there is no such step."
                raise StepError(step.name, "needs", problem + did_you_mean(need, names))
    sorter = graphlib.TopologicalSorter({step.name: step.needs for step in pipeline.steps})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise StepError(cycle[0], "needs", f"it is in a cycle: {' -> '.join(cycle)}.") from None
    found, position = [], {name: n for n, name in enumerate(names)}
    while ready := sorter.get_ready():
        found.append(sorted(ready, key=position.__getitem__))
        sorter.done(*ready)
    return found


def check(pipeline: Pipeline, inputs: Mapping[str, Any] | None) -> None:
    """With no inputs, only what can be checked without them."""
    steps = {step.name: step for step in pipeline.steps}
    bits = {name: 1 << number for number, name in enumerate(steps)}
    ancestors: dict[str, int] = {}
    for name in (name for wave in waves(pipeline) for name in wave):
        ancestors[name] = reduce(or_, (ancestors[n] | bits[n] for n in steps[name].needs), 0)
    if clash := sorted(steps.keys() & (inputs or {}).keys()):
        raise InvalidRequest(f"{clash[0]!r} is both an input and a step. Rename one of them.")
    for path in paths_in(pipeline.brief):
        if root_of(path) in steps:
            raise InvalidRequest(f"The brief comes before every step, so it cannot use {path!r}.")
        _input_at(path, inputs, steps)

    names = {*steps, *(inputs or ()), *ITEM_NAMES}
    for step in pipeline.steps:
        if not step.task.strip():
            raise StepError(step.name, "task", "its task is empty.")
        if found := expression_in(step.task, names):
            advice = "Name a part with dots, as in {{list.0}}, or write \\{{ for plain braces."
            raise StepError(step.name, "task", f"{found!r} is no placeholder. {advice}")
        source, named = step.map_source, values_named(step)
        if source and len(named) == len(paths_in(step.task)):
            raise StepError(step.name, "task", "a map's task must use {{item}} or {{index}}.")
        uses = [("task", path) for path in named] + ([("map_over", source)] if source else [])
        for field, path in uses:
            root = root_of(path)
            try:
                if root not in steps:
                    value = _input_at(path, inputs, steps)
                    if field == "map_over" and inputs is not None:
                        check_items(step, value)
                elif ancestors[step.name] & bits[root]:
                    _check_output(path, steps[root], as_list=field == "map_over")
                else:
                    raise InvalidRequest(f"it uses {root!r}, so it must list that step in needs.")
            except InvalidRequest as error:
                raise StepError(step.name, field, str(error)) from None


def values_named(step: AnyStep) -> list[str]:
    """The inputs and outputs that its task names."""
    own = ITEM_NAMES if step.map_source else ()
    return [path for path in paths_in(step.task) if root_of(path) not in own]


def check_items(step: AnyStep, items: Any) -> None:
    if not isinstance(items, list):
        raise InvalidRequest(f"map_over needs a list, and {step.map_source!r} is not one.")
    limits.require_within("items in a map", len(items), limits.MAP_ITEMS)
    paths = [path for path in paths_in(step.task) if root_of(path) in ITEM_NAMES]
    for index, item in enumerate(items):
        try:
            size = 0 if item is GAP else sum(len(item_text(p, index, item)) for p in paths)
            limits.require_within("characters in an item", size, limits.MESSAGE_CHARS)
        except InvalidRequest as error:
            raise InvalidRequest(f"at index {index} of {step.map_source!r}: {error}") from None


def _input_at(path: str, inputs: Mapping[str, Any] | None, steps: Mapping[str, AnyStep]) -> Any:
    name = root_of(path)
    if inputs is None:
        return None
    if name not in inputs:
        raise InvalidRequest(
            f"The input {name!r} is missing.{did_you_mean(name, [*inputs, *steps])}"
        )
    return follow(inputs[name], path)


def _check_output(path: str, source: AnyStep, *, as_list: bool) -> None:
    """As far as the step's output type tells."""
    fields = path.split(".")[1:]
    if source.map_source:
        if fields and not fields[0].isdecimal():
            raise InvalidRequest(f"it uses {path!r}, and the output of a map is a list.")
        return
    if source.output_type is None:
        if fields or as_list:
            what = "maps over" if as_list else "uses"
            raise InvalidRequest(f"it {what} {path!r}, and {source.name!r} has no output type.")
        return
    schema, reached = schema_of(source.output_type), source.name
    for field in fields:
        known = schema.get("properties")
        if known and field not in known:
            raise InvalidRequest(f"{reached} has no field {field!r}.{did_you_mean(field, known)}")
        schema = known[field] if known and isinstance(known[field], dict) else {}
        reached += f".{field}"
    if as_list and "array" not in schema.get("type", "array"):
        raise InvalidRequest(f"map_over needs a list, and {path!r} is not one.")


def has_ended(state: StepState) -> bool:
    return state.status in ("succeeded", "failed", "skipped")


def barrier_is_met(step: AnyStep, needs: Collection[float]) -> bool:
    """`needs` has the share of each need that succeeded."""
    met = sum(needs)
    if step.barrier == "all" or not needs:
        return met == len(needs)
    return met > len(needs) / 2 if step.barrier == "majority" else met > 0


def tolerates_failure(pipeline: Pipeline, dependants: Collection[AnyStep]) -> bool:
    """Whether the job goes on: by its policy, or because all that need a step can do without."""
    barriers = {step.barrier for step in dependants}
    return pipeline.on_failure == "continue" or bool(barriers and "all" not in barriers)
