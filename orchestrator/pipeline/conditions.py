"""Whether a step's `when`, or a loop's `until`, holds."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from warmfront.orchestrator.graph.templates import SKIPPED, is_present, item_at
from warmfront.orchestrator.graph.uses import names_item
from warmfront.orchestrator.pipeline.calls import call_of, encoded
from warmfront.orchestrator.pipeline.values import Absent, Values
from warmfront.shared.definitions.functions import Function
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.errors import Failure, InvalidRequest, JobFailed
from warmfront.shared.records.calls import FunctionCall
from warmfront.shared.records.jobs import JobSpec

Verdict = bool | Failure
Evaluate = Callable[[JobSpec, FunctionCall, Iterable[tuple[int, str]]], Iterator[Verdict]]
"""Calls a condition's function for each index and item, as JSON. May raise `JobFailed`."""


class Conditions:
    def __init__(self, job: JobSpec, values: Values, evaluate: Evaluate | None) -> None:
        """Only a worker has the functions, and so `evaluate`."""
        self._job, self._values, self._evaluate = job, values, evaluate

    def holds(self, step: AnyStep, field: str) -> bool:
        """As far as it says nothing of a map's items."""
        rule = getattr(step, field)
        if isinstance(rule, Function):
            call = call_of(step, field, self._values)
            (verdict,) = [True] if call.per_item else self._called(call, [(0, "null")])
            if isinstance(verdict, Failure):
                raise JobFailed(verdict)
            return verdict
        return all(
            _matches(partial(self._values.at, path, step.name), wanted)
            for path, wanted in (rule or {}).items()
            if not names_item(step, path)
        )

    def chosen(self, step: AnyStep, items: list[Any]) -> list[Any]:
        """The items, with `SKIPPED` for each that `when` leaves out, or why it could not tell."""
        present = [(index, item) for index, item in enumerate(items) if is_present(item)]
        if isinstance(step.when, Function):
            if not (call := call_of(step, "when", self._values)).per_item:
                return items
            verdicts = self._called(call, ((index, encoded(item)) for index, item in present))
        else:
            rules = [rule for rule in (step.when or {}).items() if names_item(step, rule[0])]
            verdicts = (
                all(_matches(partial(item_at, path, *place), wanted) for path, wanted in rules)
                for place in present
            )
        items = list(items)
        for (index, _), verdict in zip(present, verdicts, strict=True):
            if isinstance(verdict, Failure):
                items[index] = Failure(verdict.kind, verdict.message, {"condition": True})
            elif not verdict:
                items[index] = SKIPPED
        return items

    def _called(self, call: FunctionCall, items: Iterable[tuple[int, str]]) -> Iterator[Verdict]:
        assert self._evaluate
        return self._evaluate(self._job, call, items)


def _matches(look_up: Callable[[], Any], wanted: Any) -> bool:
    """What is not there matches nothing. A list stands for itself, and for each of its members."""
    try:
        value = look_up()
    except InvalidRequest:
        return False
    choices = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
    return not isinstance(value, Absent) and any(_is_same(value, one) for one in choices)


def _is_same(value: Any, wanted: Any) -> bool:
    if isinstance(value, str) and isinstance(wanted, str):
        return value.strip() == wanted.strip()  # A model may end a one-word answer with a newline.
    if isinstance(value, str) and isinstance(wanted, int | float):
        return value.strip().lower() == json.dumps(wanted)  # A CSV file has only text.
    if isinstance(value, dict) and isinstance(wanted, dict):
        return all(name in value and _is_same(value[name], one) for name, one in wanted.items())
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)
