"""CSV and TSV as a list of objects. Cells stay text, so that no id or date is reinterpreted."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from warmfront.orchestrator.files.source import Place, read_data
from warmfront.shared import limits
from warmfront.shared.text import shorten

SEPARATORS = ",;\t|"
_HEADER_FIRST = "The first line must name the columns: remove any title above it."

Row = tuple[int, list[str]]
"""The line on which it begins, and its cells."""


def read_table(path: Path) -> list[dict[str, str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MESSAGE_CHARS))
    text = read_data(path)
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        text = text[declared.end() :]
    separator = declared[1] if declared else _separator(text, path)
    rows = _rows(text, separator, path)
    line, header = next(rows, (0, []))
    names = [name.strip() for name in header]
    if not names:
        raise Place(path).error("The file is empty.")
    name, count = Counter(filter(None, names)).most_common(1)[0]
    if count > 1:
        raise Place(path, line).error(f"{count} columns are named {name!r}.")
    return [_record(names, cells, Place(path, at), line) for at, cells in rows]


def _separator(text: str, path: Path) -> str:
    """The one that the header has, outside quotes."""
    lines = (line for line in re.sub(r'"[^"]*"', "x", text).split("\n") if line.strip(" \t,;|"))
    header, *following = [line for _, line in zip(range(20), lines, strict=False)] or [""]
    found = [one for one in SEPARATORS if one in header]
    if len(found) > 1:
        raise Place(path).error(
            f"The header has both {found[0]!r} and {found[1]!r}, so its separator is unclear. "
            f"Say which in a first line such as sep={found[0]}"
        )
    if found:
        return found[0]
    for one in SEPARATORS[1:]:
        if len(following) > 1 and sum(one in line for line in following) > len(following) / 2:
            raise Place(path, 1).error(
                f"This is one column, but most lines below it hold {one!r}. {_HEADER_FIRST} "
                "If it is one column, add a first line: sep=,"
            )
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        advice = 'A quoted cell must end at its closing quote, and a " inside it is written "".'
        advice = "" if "limit" in str(error) else advice
        raise Place(path, line).error(f"Not valid CSV: {error}. {advice}".strip()) from None


def _record(names: list[str], cells: list[str], place: Place, header_line: int) -> dict[str, str]:
    cells = [cell.strip() for cell in cells]
    if cells == names:
        raise place.error("This line repeats the header. Remove it.")
    for number, cell in enumerate(cells):
        if cell and not "".join(names[number : number + 1]):
            raise place.error(
                f"Cell {number + 1} is {shorten(cell, 40)!r}, and the header on line {header_line} "
                f"has no name for it. {_HEADER_FIRST} Quote a cell that holds the separator."
            )
    if missing := [name for name in names[len(cells) :] if name]:
        raise place.error(
            f"This line has no cell for {missing[0]!r}: {shorten(cells[0], 40)!r}. "
            "Every line needs a cell for each column, even an empty one. Remove any notes."
        )
    return {name: cell for name, cell in zip(names, cells, strict=False) if name}
