"""Finding the function behind a step or a condition, which travels without it."""

from __future__ import annotations

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from warmfront.shared.definitions.bindings import OPAQUE
from warmfront.shared.definitions.functions import Function
from warmfront.shared.definitions.pipeline import AnyStep, Loop, Pipeline
from warmfront.shared.errors import Failure, did_you_mean
from warmfront.shared.records.calls import FunctionCall
from warmfront.shared.records.jobs import JobSpec
from warmfront.workers.agent.cancellation import Halt, MissingCode


class StepCode(NamedTuple):
    function: Function
    step: AnyStep | None = None
    """As this worker defines it."""
    pipeline: str = ""

    @property
    def output_type(self) -> Any:
        return self.step and self.step.output_type

    @property
    def may_repeat(self) -> bool:
        """Where the client and the worker differ, the stricter counts."""
        return getattr(self.step, "idempotent", True)


class FunctionSource(Protocol):
    def find(self, job: JobSpec, call: FunctionCall) -> StepCode:
        """Raises a `Halt` if it is not found."""


class JobFunctions:
    """For an embedded worker: each job's own, closures included."""

    def __init__(self, steps: Mapping[str, Mapping[str, AnyStep]]) -> None:
        self._steps = steps

    def find(self, job: JobSpec, call: FunctionCall) -> StepCode:
        step = self._steps.get(job.id, {}).get(call.step)
        function = getattr(step, call.field, None)
        if not (isinstance(function, Function) and function.function):
            message = (
                f"This process does not have the function {call.function['name']!r}. "
                "To resume a job that another process began, pass its pipeline to resume."
            )
            raise Halt(Failure("configuration", message))
        return StepCode(function, step)


class AppFunctions:
    """For a cluster's worker: those that its modules define, or use in a step."""

    def __init__(self, modules: Iterable[ModuleType], values: Iterable[object]) -> None:
        self._by_origin: dict[str, list[tuple[str, StepCode]]] = defaultdict(list)
        # What a module only imports, such as shutil.rmtree, is not for clients to call.
        own = {getattr(module, "__name__", None) for module in modules}
        for value in values:
            for step in _steps_in(value):
                for field, function in step.functions.items():
                    code = StepCode(function, step, getattr(value, "name", ""))
                    self._by_origin[function.origin].append((field, code))
            if callable(value) and getattr(value, "__module__", None) in own:
                self._add_plain(value)

    def _add_plain(self, value: Any) -> None:
        if inspect.isfunction(inspect.unwrap(value)):
            with contextlib.suppress(ValueError):  # It could not be a step's.
                function = Function.of(value)
                self._by_origin[function.origin].append(("", StepCode(function)))

    def find(self, job: JobSpec, call: FunctionCall) -> StepCode:
        name, origin, binding = (call.function.get(part) for part in ("name", "origin", "binding"))
        named = self._by_origin.get(str(origin), [])
        alike = [(field, code) for field, code in named if code.function.binding == binding]
        own = [c for f, c in alike if f == call.field and c.step and c.step.name == call.step]
        # Elsewhere, a lambda or a closure cannot be known to be the same function.
        is_known = "<lambda>" not in str(origin) and (
            "<locals>" not in str(origin) or (binding and not binding.startswith(OPAQUE))
        )
        others = [StepCode(code.function) for _, code in alike if is_known]
        for found in ([code for code in own if code.pipeline == job.name], own, others):
            if len({code.function.function for code in found}) == 1:
                return min(found, key=lambda code: code.may_repeat)
        what = f"function {name!r} of step {call.step!r}"
        if alike:
            raise MissingCode(
                f"The worker cannot tell which is the {what}. Define the pipeline in its --app "
                "module too, or give the function a name of its own."
            )
        if named:
            raise MissingCode(
                f"The {what} is bound to other values than the worker's, by a partial, a closure "
                "or an object, and those cannot travel. Import one definition on both sides."
            )
        raise MissingCode(
            f"The worker's --app module neither defines the {what} nor has a step that uses it."
            + did_you_mean(str(origin), self._by_origin)
        )


def _steps_in(value: object) -> list[AnyStep]:
    if isinstance(value, Pipeline):
        return value.all_steps
    inner = value.steps if isinstance(value, Loop) else ()
    return [*inner, value] if isinstance(value, AnyStep) else []
