"""The files that the agent has lately read, written or edited, as far as it knows their text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from posixpath import normpath
from typing import Any

from warmfront.shared.records.messages import ToolCall
from warmfront.shared.text import shorten, tagged
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.extracts import Source
from warmfront.workers.context.previews import excerpt

FILES_KEPT = 24
PIECES_KEPT = 20
FILE_CHARS_KEPT = 120_000
PATH_ARGUMENTS = ("path", "file_path", "filepath", "filename", "file", "file_name", "target_file")
CONTENT_ARGUMENTS = ("content", "contents", "file_text")
REFUSAL_CHARS = 500
_REFUSAL = re.compile(
    r"(?i)\W{0,3}(?:\w*error\b|failed\b|cannot |could not |unable to |permission denied|no such )"
)
"""Many tools return their errors as text."""
_LINE_NUMBER = re.compile(r"^ *\d+[\t→]", re.MULTILINE)


@dataclass(frozen=True)
class Piece:
    """All of a file, a range of it, or a change that could not be placed in either."""

    id: int
    """The entry that holds the text: a read's result, or the reply that sent it."""
    path: str
    how: str
    text: str
    last_edit: str | None = None
    """The latest new text that has been put into it."""
    _shown: dict[int, str] = field(default_factory=dict, init=False, compare=False)

    def shown(self, chars: int) -> str:
        """Whole if it fits. The same proposal is priced call after call, so it is kept."""
        chars = min(chars, len(self.text))
        if chars not in self._shown:
            self._shown.clear()
            edited = ", with your later edits applied" if self.last_edit is not None else ""
            label = f"{self.path}, {self.how} (ref {self.id}){edited}"
            text = excerpt(self.text, chars, self.last_edit or "")
            self._shown[chars] = tagged("file_content", text, label)
        return self._shown[chars]

    @property
    def source(self) -> Source:
        return Source(self.id, self.path, self.text)


@dataclass(frozen=True)
class File:
    turn: int = 0
    """When it was last used."""
    pieces: tuple[Piece, ...] = ()
    changes: int = 0


Files = Mapping[str, File]
"""By path, least recently used first."""


def with_result(files: Files, call: ToolCall, result: Entry, reply: int) -> Files:
    named = (call.input.get(name) for name in PATH_ARGUMENTS)
    path = next((normpath(shorten(value, 300)) for value in named if isinstance(value, str)), None)
    if path is None or result.is_error or result.tool_kind not in ("file_read", "file_write"):
        return files
    if _REFUSAL.match(result.whole) and len(result.whole) < REFUSAL_CHARS:
        return files
    before = files.get(path, File())
    arguments = {name: value for name, value in call.input.items() if name not in PATH_ARGUMENTS}
    if is_change := result.tool_kind == "file_write":
        pieces = _changed(before.pieces, call.name, arguments, Piece(reply, path, "", ""))
    else:
        how = f"as read {shorten(str(arguments), 100) if arguments else 'whole'}"
        others = [piece for piece in before.pieces if arguments and piece.how != how]
        pieces = [*others, Piece(result.id, path, how, result.whole[:FILE_CHARS_KEPT])]
    while len(pieces) > PIECES_KEPT or sum(len(p.text) for p in pieces[1:]) > FILE_CHARS_KEPT:
        del pieces[0]
    file = File(result.turn, tuple(pieces), before.changes + is_change)
    rest = [(name, held) for name, held in files.items() if name != path]
    return dict([*rest[1 - FILES_KEPT :], (path, file)])


def _changed(
    before: tuple[Piece, ...], tool: str, arguments: dict[str, Any], blank: Piece
) -> list[Piece]:
    pieces, edits = list(before), list(_replacements(arguments))
    for old, new in edits:
        pieces = _with_edit(pieces, old, new, blank, everywhere=bool(arguments.get("replace_all")))
    if edits:
        return pieces
    content = next((arguments[name] for name in CONTENT_ARGUMENTS if name in arguments), None)
    if isinstance(content, str) and len(arguments) == 1 and "append" not in tool.lower():
        return [replace(blank, how="as you wrote it", text=content[:FILE_CHARS_KEPT])]
    text = "\n".join(f"{name}: {value}" for name, value in arguments.items())
    return [*pieces, replace(blank, how=f"your {tool} call", text=text[:FILE_CHARS_KEPT])]


def _replacements(value: Any) -> Iterator[tuple[str, str]]:
    """Edit tools name their arguments alike: old_string and new_string, oldText and newText."""
    if isinstance(value, dict):
        for name, old in value.items():
            new = value.get(f"new{name[3:]}") if name.startswith("old") else None
            if isinstance(old, str) and isinstance(new, str) and "path" not in name.lower():
                yield old, new
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _replacements(item)


def _with_edit(
    pieces: list[Piece], old: str, new: str, blank: Piece, *, everywhere: bool
) -> list[Piece]:
    def edited(piece: Piece) -> Piece:
        text = piece.text
        # An edit makes line numbers stale, and its old text does not have them.
        if len(_LINE_NUMBER.findall(text)) > text.count("\n") / 2:
            text = _LINE_NUMBER.sub("", text)
        if not old or old not in text or (text.count(old) > 1 and not everywhere):
            return piece
        return replace(piece, text=text.replace(old, new), last_edit=new)

    after = list(map(edited, pieces))
    if all(one is other for one, other in zip(after, pieces, strict=True)):
        after.append(replace(blank, how=f"what you put in place of {shorten(old, 60)!r}", text=new))
    return after
