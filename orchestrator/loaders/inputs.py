"""A job's inputs, from the command line and from files. A file's ending decides how it is read."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warmfront.orchestrator.loaders.documents import (
    files_matching,
    is_document,
    is_pattern,
    read_document,
)
from warmfront.orchestrator.loaders.nodes import read_yaml
from warmfront.orchestrator.loaders.source import Place, read_data, read_filled
from warmfront.orchestrator.loaders.tables import read_table
from warmfront.shared import limits
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.text import shorten

_ASSIGNMENT = re.compile(r"(\w[\w-]*)(:?=)(.*)", re.DOTALL)
_YAML = (".yaml", ".yml")


def gather_inputs(assignments: Sequence[str], file: Path | None = None) -> dict[str, Any]:
    """Assignments win over the file."""
    given: dict[str, Any] = {}
    for assignment in assignments:
        if not (match := _ASSIGNMENT.fullmatch(assignment)):
            raise InvalidRequest(
                f"Cannot read the input {shorten(assignment, 60)!r}. "
                "Write name=text, name=@file or name:=JSON."
            )
        name, sign, value = match.groups()
        if name in given:
            raise InvalidRequest(f"The input {name!r} is given twice. A list is {name}:='[1, 2]'.")
        if sign == ":=":
            given[name] = _parsed(value, Place(Path(f"--input {name}")))
        elif (
            value.startswith("@")
            and value[1:2] != "@"
            and is_pattern(pattern := Path(value[1:]).expanduser())
        ):
            given[name] = list(map(read_value, files_matching(pattern)))
        else:
            given[name] = read_value(path) if (path := file_named_by(value)) else literal(value)
    return {**(_inputs_in(file) if file else {}), **given}


def file_named_by(value: str) -> Path | None:
    if not value.startswith("@") or value.startswith("@@"):
        return None
    if not (path := Path(value[1:]).expanduser()).exists():
        raise Place(path).error("There is no such file. For text that begins with @, write @@.")
    return path


def literal(value: str) -> str:
    return value[1:] if value.startswith("@@") else value


def read_value(path: Path) -> Any:
    ending = path.suffix.lower()
    if path.is_dir():
        raise Place(path).error(f"It is a folder. For a list of its files, write '@{path}/*.pdf'.")
    if is_document(path):
        return read_document(path)
    if ending in (".csv", ".tsv"):
        return read_table(path)
    if ending in (".jsonl", ".ndjson"):
        lines = enumerate(read_data(path).split("\n"), 1)
        return [_parsed(line, Place(path, number)) for number, line in lines if line.strip()]
    if ending in _YAML:
        return read_yaml(path).data(keep_spelling=True)
    return read_json(path) if ending == ".json" else read_filled(path).rstrip()


def read_json(path: Path) -> Any:
    return _parsed(read_data(path), Place(path))


def _inputs_in(path: Path) -> dict[str, Any]:
    inputs = read_value(path) if path.suffix.lower() in (".json", *_YAML) else None
    if not isinstance(inputs, dict):
        raise Place(path).error(
            "An inputs file is .json or .yaml, with a value for each name. "
            f"To make this file one input, write --input NAME=@{path}."
        )
    for name, value in inputs.items():
        if value is None:
            raise Place(path).error(f'The input {name!r} has no value. For empty text, write "".')
    return inputs


def _parsed(text: str, place: Place) -> Any:
    """With a line in `place`, the text is that line."""
    try:
        return json.loads(
            text, object_pairs_hook=_without_repeats, parse_constant=_finite, parse_float=_finite
        )
    except json.JSONDecodeError as error:
        hint = ""
        before, after = text[: error.pos].rstrip(), text[error.pos :]
        if after.startswith(("//", "/*", "#")):
            hint = " JSON has no comments."
        elif re.match(r",\s*[]}]", before[-1:] + after) or re.match(r",\s*[]}]", after):
            hint = " Remove the comma before the closing bracket."
        elif place.line:
            hint = " A .jsonl file has one whole value on each line. Name any other JSON .json."
        elif error.msg == "Extra data":
            hint = " If it has one value on each line, name the file .jsonl."
        where = Place(place.path, place.line or error.lineno, error.colno)
        found = repr(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end"
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise where.error(f"Not valid JSON: {problem}, at {found}.{hint}") from None
    except RecursionError:
        raise place.error(f"It is nested more than {limits.INPUT_DEPTH} levels deep.") from None
    except ValueError as error:
        raise place.error(str(error)) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        repeated, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        raise ValueError(f"An object has the key {repeated!r} twice.")
    return fields


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"JSON has no number {shorten(text, 30)}. Write null, or quote it.")
    return number
