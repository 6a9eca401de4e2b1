"""Fits inputs from files to the pipeline that uses them, and says how they were understood."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from warmfront.orchestrator.graph.templates import paths_in, root_of
from warmfront.orchestrator.graph.uses import names_item, uses_of
from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import did_you_mean
from warmfront.shared.text import shorten

LISTED_ITEMS = 5


class Fitted(NamedTuple):
    inputs: dict[str, Any]
    remarks: list[str]
    """So that a misreading shows before it is paid for."""


def inputs_of(pipeline: Pipeline, given: Collection[str] = ()) -> list[str]:
    """Those that it needs, and those of `given` that it can do without but will use."""
    names, steps = list(map(root_of, paths_in(pipeline.brief))), pipeline.all_steps
    own = {step.name for step in steps}
    for step in steps:
        uses = (use for use in uses_of(step, {*own, *given}) if not names_item(step, use.path))
        names += (use.root for use in uses if use.is_required or use.root in given)
    return [name for name in dict.fromkeys(names) if name not in own]


def fit(pipeline: Pipeline, given: Mapping[str, Any]) -> Fitted:
    inputs, remarks, used = dict(given), [], inputs_of(pipeline, given)
    for name, value in given.items():
        if name not in used:
            remarks.append(f"Input {name} is not used by any step.{did_you_mean(name, used)}")
            continue
        remarks.append(f"Input {name} is {_described(value)}.")
        if isinstance(value, str) and os.path.isfile(value):
            remarks.append(f"To read the file of that name, write {name}=@{value}")
        if isinstance(value, list):
            fields = _item_fields(pipeline, name)
            inputs[name] = items = [_renamed(item, fields) for item in value]
            remarks += _gaps(name, items, fields)
    return Fitted(inputs, remarks)


def _item_fields(pipeline: Pipeline, source: str) -> list[str]:
    maps = (step for step in pipeline.all_steps if step.map_source == source)
    paths = (use.path for step in maps for use in uses_of(step, ()) if use.path.startswith("item."))
    return list(dict.fromkeys(path.split(".")[1] for path in paths))


def _renamed(item: Any, fields: Collection[str]) -> Any:
    """A column headed `Order ID` is `{{item.order_id}}`, unless another could be that too."""
    if not isinstance(item, dict):
        return item
    names = {}
    for field in fields:
        alike = [] if field in item else [key for key in item if _bare(key) == _bare(field)]
        if len(alike) == 1 and alike[0] not in fields:
            names[alike[0]] = field
    return {names.get(key, key): value for key, value in item.items()} if names else item


@cache
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _gaps(name: str, items: list[Any], fields: Collection[str]) -> Iterator[str]:
    for field in fields:
        empty = [
            str(index)
            for index, item in enumerate(items)
            if isinstance(item, dict) and item.get(field, 0) in ("", None)
        ]
        if empty:
            listed = ", ".join(empty[:LISTED_ITEMS]) + (", ..." * (len(empty) > LISTED_ITEMS))
            yield (
                f"Warning: {field} is empty in {len(empty):,} of {name}, at index {listed}. "
                "Every item is run, so remove any row of units or notes."
            )


def _described(value: Any) -> str:
    if isinstance(value, str):
        return f"text of {len(value):,} characters"
    if isinstance(value, Attachment):
        return f"{value.name}, {value.media_type} of {len(value.data):,} bytes"
    if isinstance(value, dict):
        return f"an object with {shorten(', '.join(value), 200) or 'no fields'}"
    if not isinstance(value, list):
        return json.dumps(value)
    first = (
        f"; the first is {_described(value[0])}"
        if value and isinstance(value[0], dict | Attachment)
        else ""
    )
    return f"a list of {len(value):,}{first}"
