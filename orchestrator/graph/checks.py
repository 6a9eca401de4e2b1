"""Whether all that a pipeline's steps name can exist."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import Any

from warmfront.orchestrator.graph import templates
from warmfront.orchestrator.graph.order import Graph, StepError
from warmfront.orchestrator.graph.shapes import Shape, shape_of
from warmfront.orchestrator.graph.templates import ITEM_NAMES, follow, paths_in, root_of
from warmfront.orchestrator.graph.uses import Use, item_paths, names_item, uses_of
from warmfront.shared import limits
from warmfront.shared.definitions.functions import Function
from warmfront.shared.definitions.pipeline import AnyStep, Loop, Pipeline
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.messages import Media


def check(pipeline: Pipeline, inputs: Mapping[str, Any] | None) -> None:
    """With no inputs, only what can be checked without them."""
    graph = Graph(pipeline)
    checker = _Checker(graph, inputs)
    if clash := sorted(graph.steps.keys() & (inputs or {}).keys()):
        raise InvalidRequest(f"{clash[0]!r} is both an input and a step. Rename one of them.")
    for path in paths_in(pipeline.brief):
        if root_of(path) in graph.steps:
            raise InvalidRequest(f"The brief comes before every step, so it cannot use {path!r}.")
        checker.input_at(path)
    for step in graph.steps.values():
        checker.check(step)


class _Checker:
    def __init__(self, graph: Graph, inputs: Mapping[str, Any] | None) -> None:
        self._graph, self._inputs = graph, inputs
        self._names = {*graph.steps, *(inputs or ())}
        self._shape_of = cache(partial(shape_of, graph))

    def check(self, step: AnyStep) -> None:
        uses = sorted(uses_of(step, self._names), key=lambda use: use.field != "map_over")
        if step.cast:
            self._check_task(step)
        field = "function" if step.function else "task"
        if step.map_source and not any(u.field == field and u.root in ITEM_NAMES for u in uses):
            must = "take item or index" if step.function else "use {{item}} or {{index}}"
            raise StepError(step.name, field, f"a map's {field} must {must}.")
        for use in uses:
            try:
                self._check_use(step, use)
            except InvalidRequest as error:
                raise StepError(step.name, use.field, str(error)) from None

    def _check_task(self, step: AnyStep) -> None:
        if not step.task.strip():
            raise StepError(step.name, "task", "its task is empty.")
        if found := templates.expression_in(step.task, {*self._names, *ITEM_NAMES}):
            advice = "Name a part with dots, as in {{list.0}}, or write \\{{ for plain braces."
            raise StepError(step.name, "task", f"{found!r} is no placeholder. {advice}")

    def _check_use(self, step: AnyStep, use: Use) -> None:
        if use.field != "map_over" and names_item(step, use.path):
            shape = self._item_shape(step, use)
        elif use.root in self._graph.steps:
            self._require_earlier(step, use)
            verb = "maps over" if use.field == "map_over" else "uses"
            shape = self._shape_of(use.root).follow(use.path, verb)
            if use.field == "map_over":
                shape.item(use.path)
        else:
            return self._check_input(step, use)
        if isinstance(rule := getattr(step, use.field), dict):
            shape.require_possible(use.path, rule[use.path])

    def _require_earlier(self, step: AnyStep, use: Use) -> None:
        graph, name = self._graph, step.name
        if isinstance(step, Loop) and use.field == "when" and use.root in graph.members(name):
            raise InvalidRequest(f"when is looked at before {use.root!r} runs. Did you mean until?")
        of_last_round = use.field != "map_over" and graph.are_in_one_loop(name, use.root)
        if not (of_last_round or graph.comes_before(use.root, name)):
            raise InvalidRequest(f"it uses {use.root!r}, so it must list that step in needs.")

    def _item_shape(self, step: AnyStep, use: Use) -> Shape:
        source = step.map_source or ""
        if use.root == "index":
            return Shape({"type": "integer"}).follow(use.path)
        if root_of(source) in self._graph.steps:
            return self._shape_of(root_of(source)).follow(source).item(source).follow(use.path)
        if use.field == "when" and (items := self.input_at(source)):
            # A condition is false of an item that lacks its path, so only one need have it.
            for item in items:
                with contextlib.suppress(InvalidRequest):
                    follow(item, use.path)
                    return Shape()
            follow(items[0], use.path)
        return Shape()

    def _check_input(self, step: AnyStep, use: Use) -> None:
        if self._inputs is None:
            return
        if isinstance(rule := getattr(step, use.field), Function) and use.root not in self._inputs:
            if not use.is_required:
                return
            raise InvalidRequest(
                f"{rule.name} takes {use.root!r}, which is no input and no step."
                + did_you_mean(use.root, self._names)
            )
        value = self.input_at(use.path)
        if use.field == "map_over":
            check_items(step, value)

    def input_at(self, path: str) -> Any:
        name = root_of(path)
        if self._inputs is None:
            return None
        if name not in self._inputs:
            raise InvalidRequest(f"The input {name!r} is missing.{did_you_mean(name, self._names)}")
        return follow(self._inputs[name], path)


def require_list(step: AnyStep, items: Any) -> None:
    if not isinstance(items, list):
        raise InvalidRequest(f"map_over needs a list, and {step.map_source!r} is not one.")
    limits.require_within("items in a map", len(items), limits.MAP_ITEMS)


def check_items(step: AnyStep, items: Any, *, chosen: bool = False) -> None:
    """Until a condition has `chosen` among them, an item may lack what the task names."""
    require_list(step, items)
    paths = item_paths(step)
    for index, item in enumerate(items if paths and (chosen or not step.when) else ()):
        try:
            if templates.is_present(item):
                shown = [templates.content_of(templates.item_at(p, index, item)) for p in paths]
                size = sum(len(content.text) for content in shown)
                limits.require_within("characters in an item", size, limits.MESSAGE_CHARS)
                require_few([media for content in shown for media in content.documents], "an item")
        except InvalidRequest as error:
            raise InvalidRequest(f"at index {index} of {step.map_source!r}: {error}") from None


def require_few(documents: Collection[Media], where: str) -> None:
    limits.require_within(f"attachments in {where}", len(documents), limits.ATTACHMENTS)
    size = sum(media.size for media in documents)
    limits.require_within(f"bytes of attachments in {where}", size, limits.ATTACHED_BYTES)
