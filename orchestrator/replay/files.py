"""Finds the transcripts in files and folders, and says what it skipped."""

from __future__ import annotations

import gzip
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warmfront.orchestrator.loaders.source import FileError, Mistake, Place
from warmfront.orchestrator.replay.readers import records_in
from warmfront.orchestrator.replay.transcript import Transcript, assemble
from warmfront.shared import limits
from warmfront.shared.text import well_formed_data

SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz")
_GZIP = b"\x1f\x8b"
NO_CONVERSATION = "It holds no conversation with a reply, in any form that docs/replay.md lists."


@dataclass
class Found:
    transcripts: list[Transcript] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    """What was skipped or changed inside the files, with the reason, and how often."""
    skipped_files: list[Mistake] = field(default_factory=list)


def read_transcripts(paths: Sequence[Path]) -> Found:
    """A file that cannot be used is skipped, unless none can."""
    found = Found()
    for path in {file.resolve(): file for given in paths for file in _files(given)}.values():
        try:
            found.transcripts += _transcripts(path, found.notes)
        except FileError as error:
            found.skipped_files += error.mistakes
        except RecursionError:
            found.skipped_files.append(Mistake(Place(path), "It is nested too deeply."))
    if not found.transcripts:
        raise FileError(found.skipped_files)
    found.transcripts = _without_copies(found.transcripts, found.notes)
    found.notes = +found.notes
    return found


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise Place(path).error("There is no such file or folder.")
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.name.lower().endswith(SUFFIXES))
    if found := sorted(filter(Path.is_file, files)):
        return found
    raise Place(path).error("The folder has no .json or .jsonl file.")


def _transcripts(path: Path, notes: Counter[str]) -> list[Transcript]:
    transcripts = []
    for record in records_in(path.name, read_document(path, notes)):
        if (transcript := assemble(record)).steps:
            transcripts.append(transcript)
            notes.update(record.notes)
    if not transcripts:
        raise Place(path).error(NO_CONVERSATION)
    return transcripts


def read_document(path: Path, notes: Counter[str]) -> Any:
    """JSON, or a list of the lines of JSONL, gzipped or not."""
    text = _text(path)
    if not text.strip():
        raise Place(path).error("It is empty.")
    try:
        return _parsed(text)
    except ValueError as error:
        problem = Place(path, getattr(error, "lineno", 0)).error(f"This is not JSON: {error}.")
    rows = [line for line in text.split("\n") if line.strip()]
    lines = list(_lines(rows))
    # A few lines of a broken JSON file are valid alone.
    if 2 * len(lines) < len(rows) or not lines:
        raise problem
    notes["lines: they are torn, or are not JSON"] += len(rows) - len(lines)
    return lines


def _lines(rows: list[str]) -> Iterator[Any]:
    for row in rows:
        try:
            line = _parsed(row)
        except ValueError:
            continue
        if isinstance(line, dict | list):
            yield line


def _parsed(text: str) -> Any:
    value = json.loads(text, strict=False, parse_constant=lambda _: None)
    return well_formed_data(value) if "\\ud" in text or "\\uD" in text else value


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
            data = source.read(limits.INPUT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Place(path).error(f"Cannot read it: {error}.") from None
    if len(data) > limits.INPUT_BYTES:
        raise Place(path).error(f"It is larger than the limit of {limits.INPUT_BYTES:,} bytes.")
    # A torn line may end inside a character.
    return data.decode(json.detect_encoding(data), errors="replace")


def _without_copies(transcripts: list[Transcript], notes: Counter[str]) -> list[Transcript]:
    """A resumed session's file begins with a copy of the session before, replies' ids and all."""
    played: set[tuple[str, str]] = set()
    kept = set()
    for transcript in sorted(transcripts, key=lambda one: -len(one.steps)):
        replies = {(step.reply.id, step.reply.text) for step in transcript.steps}
        if all(name for name, _ in replies) and replies <= played:
            notes["conversations: a longer one holds them whole"] += 1
        else:
            played |= replies
            kept.add(id(transcript))
    return [transcript for transcript in transcripts if id(transcript) in kept]
