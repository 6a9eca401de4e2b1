"""CSV and TSV as a list of objects. Cells stay text, so that no id or date is reinterpreted."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from warmfront.orchestrator.loaders.source import Place, read_data
from warmfront.shared import limits
from warmfront.shared.text import shorten

SEPARATORS = ",;\t|"
_HEADER_FIRST = "The first line must name the columns: remove any title above it."
_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?-?\d[\d.,' ]{0,30} ?[$€£¥%]?\)?")
_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-? ?)?total(?:s|e|es)?|sum|summe|gesamt\w*|totaal|合計|合计)"
    r"(?: \(.*\)| amount| general)?:?"
)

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
    records = {at: _record(names, cells, Place(path, at), line) for at, cells in rows}
    if at := next(_totals(records), None):
        raise Place(path, at).error(
            "This line holds totals, by its look, and would run as an item. Remove it or, "
            "if it is an item, move it to just below the header."
        )
    return list(records.values())


def _totals(records: dict[int, dict[str, str]]) -> Iterator[int]:
    """The lines that say that they are totals, or that have no label and add the others up."""
    sums: Counter[str] = Counter()
    for above, (line, record) in enumerate(records.items()):
        numbers = {name: _amount(cell) for name, cell in record.items() if _NUMBER.fullmatch(cell)}
        texts = [cell for name, cell in record.items() if cell and name not in numbers]
        adds_up = above > 1 and any(n and n == sums[name] for name, n in numbers.items())
        label, *_ = record.values()
        has_gaps = not all(record.values())
        if len(texts) == 1 and _TOTAL.fullmatch(texts[0]):
            if above and numbers and (adds_up or has_gaps or above == len(records) - 1):
                yield line
        elif adds_up and above == len(records) - 1 and not (texts or label):
            yield line
        sums.update(numbers)


def _amount(cell: str) -> int:
    """In hundredths, with a comma or a point before up to two decimals."""
    whole, cents = re.fullmatch(r"(.*?)(?:[.,](\d{1,2})\D*)?", cell).groups("")  # type: ignore[union-attr]
    amount = int(re.sub(r"\D", "", whole) or 0) * 100 + int(cents.ljust(2, "0"))
    return -amount if "-" in cell or "(" in cell else amount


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
