"""What a step's function, or a condition's, is called with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from warmfront.orchestrator.graph.templates import as_text
from warmfront.orchestrator.graph.uses import FAILURES, arguments_of, names_item
from warmfront.orchestrator.pipeline.values import Absent, Values
from warmfront.orchestrator.pipeline.work import Work
from warmfront.shared.definitions.agent import schema_of
from warmfront.shared.definitions.pipeline import AnyStep, Step
from warmfront.shared.records import documents
from warmfront.shared.records.calls import FunctionCall
from warmfront.shared.records.jobs import StepState
from warmfront.shared.text import digest, shorten


@dataclass(frozen=True)
class Calls(Work):
    call: FunctionCall

    @cached_property
    def texts(self) -> dict[int, str]:
        """The items as JSON, by place."""
        return {n: encoded(self.items[n]) for n in self.present} if self.items else {}

    def _given(self, place: int) -> list[str]:
        """A new index alone does not repeat a call that may have had an effect."""
        takes = self.call.per_item.values()
        is_placed = "index" in takes and (self.call.idempotent or "item" not in takes)
        return [self.texts[place], str(place) * is_placed]

    @property
    def fingerprint(self) -> str:
        # Other failures do not repeat a map's finished calls, unless they are in the step's basis.
        given = self.call.arguments.items()
        return digest(
            *(text for name, value in given if name != FAILURES for text in (name, value))
        )

    def shown(self, chars: int) -> str:
        given = (
            f"{name}={shorten(as_text([documents.decode(value)])[1:-1], chars)}"
            for name, value in self.call.arguments.items()
        )
        return f"{self.call.function['name']}({', '.join([*self.call.per_item, *given])})"


def encoded(value: Any) -> str:
    return documents.Encoder("a function's arguments").encode(value).decode()


def call_of(step: AnyStep, field: str, values: Values) -> FunctionCall:
    function, arguments, per_item, lists = step.functions[field], {}, {}, []
    for parameter, name in arguments_of(step, function, values.names).items():
        if names_item(step, name):
            per_item[parameter] = name
        elif name in values.names:
            value = values.at(name, step.name)
            if not isinstance(value, Absent):
                arguments[parameter] = encoded(value)
            elif function.parameters.get(parameter, True):
                arguments[parameter] = "null"
            if name in values.states and values.states[name].kind == "map":
                lists.append(parameter)
        elif name == FAILURES:
            arguments[parameter] = encoded(failures_in(values.states))
    is_work = isinstance(step, Step) and field == "function"
    return FunctionCall(
        step=step.name,
        field=field,
        function=function.model_dump(),
        arguments=arguments,
        lists=tuple(lists),
        per_item=per_item,
        idempotent=isinstance(step, Step) and step.idempotent,
        output=schema_of(step.output_type) if is_work and step.output_type is not None else None,
    )


def failures_in(states: Mapping[str, StepState]) -> dict[str, str]:
    failed = ((name, s.failure) for name, s in states.items() if s.status == "failed")
    return {name: failure.message for name, failure in failed if failure}
