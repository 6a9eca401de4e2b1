"""What a step names: in its task, its conditions and its functions' parameters."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from warmfront.orchestrator.graph.templates import ITEM_NAMES, paths_in, root_of
from warmfront.shared.definitions.functions import Function
from warmfront.shared.definitions.pipeline import AnyStep

FAILURES = "failures"
"""A parameter that gets the message of each step that has failed, by its name."""


class Use(NamedTuple):
    field: str
    path: str
    is_required: bool = True

    @property
    def root(self) -> str:
        return root_of(self.path)


def values_named(step: AnyStep) -> list[str]:
    """The inputs and outputs that its task names."""
    return [path for path in paths_in(step.task) if not names_item(step, path)]


def item_paths(step: AnyStep) -> list[str]:
    """What a map's task names of each item."""
    return [path for path in paths_in(step.task) if names_item(step, path)]


def takes_failures(step: AnyStep) -> bool:
    return any(FAILURES in function.parameters for function in step.functions.values())


def names_item(step: AnyStep, path: str) -> bool:
    return bool(step.map_source) and root_of(path) in ITEM_NAMES


def uses_of(step: AnyStep, names: Collection[str]) -> Iterator[Use]:
    """`names` are those of the steps and, if they are known, of the inputs."""
    yield from (Use("task", path) for path in paths_in(step.task))
    if step.map_source:
        yield Use("map_over", step.map_source)
    for field in ("function", "when", "until"):
        rule = getattr(step, field, None)
        if not isinstance(rule, Function):
            yield from (Use(field, path) for path in rule or ())
            continue
        for parameter, name in arguments_of(step, rule, names).items():
            if name != FAILURES or name in names:
                yield Use(field, name, rule.parameters.get(parameter, True))


def arguments_of(step: AnyStep, function: Function, names: Collection[str]) -> dict[str, str]:
    """What each parameter names. A `-` in a name is a `_` in Python."""

    def named_by(parameter: str) -> str:
        if parameter in names or "_" not in parameter:
            return parameter
        return next((name for name in names if name.replace("-", "_") == parameter), parameter)

    found = {parameter: named_by(parameter) for parameter in function.parameters}
    others = step.needs if function.takes_any else ()
    return found | {need: need for need in others if need not in found.values()}
