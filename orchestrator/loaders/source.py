"""A file's text, and mistakes that say where in it they are."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from warmfront.shared import limits
from warmfront.shared.errors import InvalidRequest

SHOWN_MISTAKES = 20


class Place(NamedTuple):
    """Lines and columns count from 1, and are 0 where they are not known."""

    path: Path
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)

    def error(self, message: str) -> FileError:
        return FileError([Mistake(self, message)])


class Mistake(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class FileError(InvalidRequest):
    """A file cannot be used. `mistakes` has the place and the message of each cause."""

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        lines = list(map(str, self.mistakes[:SHOWN_MISTAKES]))
        if (more := len(self.mistakes) - SHOWN_MISTAKES) > 0:
            lines.append(f"And {more:,} more.")
        super().__init__("\n".join(lines))


def read_text(path: Path, limit_bytes: int = limits.INPUT_BYTES) -> str:
    """UTF-8, with or without a byte-order mark, and with every line ending as `\\n`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise Place(path).error(f"Cannot read it: {error.strerror}.") from None
    if len(data) > limit_bytes:
        raise Place(path).error(f"It is larger than the limit of {limit_bytes:,} bytes.")
    advice = "This is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Place(path, data.count(b"\n", 0, error.start) + 1).error(advice) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Place(path, line).error("It holds a NUL character. Save it as plain UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_filled(path: Path, limit_bytes: int = limits.INPUT_BYTES) -> str:
    """For a file whose being empty most likely means that an export failed."""
    if not (text := read_text(path, limit_bytes)).strip():
        raise Place(path).error("The file is empty.")
    return text


def read_data(path: Path, limit_bytes: int = limits.INPUT_BYTES) -> str:
    """The text of a YAML, JSON or CSV file."""
    text = read_filled(path, limit_bytes)
    if text.lstrip().startswith("```"):
        raise Place(path, 1).error("It is inside a Markdown code fence. Remove the ``` lines.")
    return text
