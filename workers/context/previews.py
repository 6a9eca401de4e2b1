"""What stands in for a long text: real lines of it, and a plain word on what is missing."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

HEAD_SHARE = 0.6
ERROR_SHARE = 0.5
LINE_CHARS = 300
GAP_CHARS = 70
NEIGHBOURS = 2
ERRORS_SCANNED = 5_000
SHAPE_CHARS = 400
_ERRORS = (
    re.compile(
        r"\b(?:FAIL(?:ED|URE)?|ERROR|FATAL|CRITICAL|Traceback|panic(?:ked)?|not ok)\b"
        r"|(?:Error|Exception|\berror|\bfatal)(?:\[\w+\]| TS\d+)?:|^E {3}|[✗✕✖❌]"
        r"|Segmentation fault|core dumped|^Killed|\bSIG(?:SEGV|ABRT|KILL|BUS)\b|[Oo]ut of memory",
        re.MULTILINE,
    ),
    re.compile(r"(?i)(?<!\b0 )(?<!no )\b(?:errors?|fail(?:ed|ures?|ing)|exception|denied)\b"),
)
"""The surer signs first."""

Span = tuple[int, int]


def preview(text: str, ref: int, chars: int) -> str:
    """About `chars` of a longer text: its start, its end, and errors with their neighbours."""
    about = _shape(text) or f"{text.count(chr(10)) + 1:,} lines"
    parts = [f"[Partial: this is only some of {len(text):,} characters ({about}).]"]
    room = max(chars - len(parts[0]) - GAP_CHARS, chars // 2)
    ends = int(room * (1 - ERROR_SHARE))
    errors = _error_spans(text, *_ends(text, ends), room - ends)
    head, tail = _ends(text, room - sum(end - start + GAP_CHARS for start, end in errors))
    run_start = run_end = 0
    for start, end in sorted([(0, head), *errors, (tail, len(text))]):
        if start > run_end:
            gap = f"[{start - run_end:,} characters left out; recall(ref={ref}, offset={run_end})]"
            parts += [text[run_start:run_end].removesuffix("\n"), gap]
            run_start = start
        run_end = max(run_end, end)
    return "\n".join([*parts, text[run_start:]])


def excerpt(source: str, chars: int, near: str) -> str:
    """About `chars` of a file, from a little before the text `near`: work tends to move down."""
    if len(source) <= chars:
        return source
    start = max(0, min(source.find(near) - chars // 8, len(source) - chars))
    start = source.find("\n", start, start + LINE_CHARS) + 1 or start if start else 0
    end = source.rfind("\n", start + chars - LINE_CHARS, start + chars) + 1 or start + chars
    lines = f"{source.count(chr(10), 0, start) + 1:,} to {source.count(chr(10), 0, end - 1) + 1:,}"
    note = f"[Partial: this is only some of {len(source):,} characters (lines {lines} of them).]"
    return f"{note}\n{source[start:end]}"


def _ends(text: str, chars: int) -> Span:
    """Where the head stops and the tail begins: between lines, unless the lines are long."""
    head = int(chars * HEAD_SHARE)
    tail = len(text) - (chars - head)
    line_end = text.rfind("\n", max(head // 2, head - LINE_CHARS), head) + 1
    line_start = text.find("\n", tail, min(tail + LINE_CHARS, (tail + len(text)) // 2)) + 1
    return line_end or head, line_start or tail


def _error_spans(text: str, start: int, end: int, chars: int) -> list[Span]:
    spans: list[Span] = []
    for at in _distinct_errors(text, start, end):
        if any(first <= at < last for first, last in spans):
            continue
        # Where its neighbours do not fit, the line alone may.
        for first, last in (_lines_around(text, at, n) for n in (NEIGHBOURS, 0)):
            if (size := last - first + GAP_CHARS) <= chars:
                spans.append((first, last))
                chars -= size
                break
        if chars < 2 * GAP_CHARS:
            break
    return spans


def _distinct_errors(text: str, start: int, end: int) -> Iterator[int]:
    """Lines that differ only in their numbers come after all others."""
    seen: set[str] = set()
    repeats = []
    for pattern in _ERRORS:
        for match in islice(pattern.finditer(text, start, end), ERRORS_SCANNED):
            line = re.sub(r"\d+", "", text[slice(*_lines_around(text, match.start(), 0))])
            if line in seen:
                repeats.append(match.start())
            else:
                seen.add(line)
                yield match.start()
    yield from repeats[:50]


def _lines_around(text: str, at: int, neighbours: int) -> Span:
    reach = LINE_CHARS * (1 + neighbours) // 2
    before = text[max(0, at - reach) : at].split("\n")[-1 - neighbours :]
    after = text[at : at + 2 * reach].split("\n")[: 1 + neighbours]
    return at - len("\n".join(before)), min(len(text), at + len("\n".join(after)) + 1)


def _shape(text: str) -> str | None:
    if text.lstrip()[:1] not in ("[", "{"):
        return _table_shape(text)
    for kind, decode in (("JSON", msgspec.json.decode), ("JSON lines", _decode_lines)):
        try:
            return f"{kind}: {_json_shape(decode(text))[:SHAPE_CHARS]}"
        except (msgspec.DecodeError, RecursionError):
            continue
    return None


_decode_lines = msgspec.json.Decoder().decode_lines


def _json_shape(value: Any, depth: int = 3) -> str:
    if isinstance(value, list):
        first = f", the first {_json_shape(value[0], depth - 1)}" if value and depth else ""
        return f"a list of {len(value):,} items{first}"
    if isinstance(value, dict):
        fields = [
            f"{name} ({_json_shape(item, depth - 1)})"
            if depth and isinstance(item, list | dict)
            else name
            for name, item in islice(value.items(), 12)
        ]
        return f"an object with {len(value):,} keys: {', '.join(fields)}"
    return "a string" if isinstance(value, str) else "a value"


def _table_shape(text: str) -> str | None:
    header = text[: text.find("\n")].strip("|\r ")
    delimiter = max("\t|,;", key=header.count)
    names = [name.strip() for name in header.split(delimiter)]
    if len(names) < 2 or any(len(name) > 64 or name[:1].isdigit() for name in names):
        return None
    try:
        widths = [len(row) for row in csv.reader(io.StringIO(text), delimiter=delimiter) if row]
    except csv.Error:
        return None
    rows = len(widths) - 1 - bool(re.match(r".*\n[-|:+ ]+\r?\n", text))
    is_regular = rows > 1 and widths.count(widths[0]) >= 0.9 * len(widths)
    return f"a table of {rows:,} rows and {len(names)} columns" if is_regular else None
