"""YAML as a tree that remembers where everything was written.

Scalars stay text here. What one means is decided by the field that it fills, so `no` and `007`
are never turned into something else behind the user's back. No tag builds an object.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from warmfront.orchestrator.loaders.documents import is_document, read_document
from warmfront.orchestrator.loaders.source import FileError, Place, read_data, read_text
from warmfront.shared import limits

FILE_BYTES = 16_000_000
ALIASED_VALUES = 100_000
ALIASED_CHARS = 64_000_000
FILE_TAG = "!file"
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_QUOTE_BRACES = "YAML reads a value that begins with {{ as a mapping. Put the value in quotes."
_NO_BREAK = "A non-breaking space, as from a web page, stands where YAML needs an ordinary one."
_HINTS = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"[:-] +\{\{", _QUOTE_BRACES),
    (r"[“”‘’]", "YAML does not take curly quotes for quotes. Use straight ones."),  # noqa: RUF001
    (r': +"[^"]*\\', "In double quotes a backslash begins an escape. Use single quotes."),
    (r": +[^\"' ].*:( |$)", "Put text that holds ': ' in quotes, or in a block after |."),
    (r": +[@`%*!&\[\"']", "Put the whole value in quotes, or in a block after |."),
    (r"", "Check the indentation and the quotes, here and just above."),
)


@dataclass
class Node:
    place: Place
    value: str | list[Node] | dict[str, Node]
    is_plain: bool = False
    """Whether it is a scalar without quotes."""
    is_file: bool = False
    after: str = ""
    """What follows a plain scalar on its line."""
    keys: dict[str, Place] = field(default_factory=dict)
    # With every alias expanded:
    values: int = 1
    chars: int = 0
    depth: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_plain and _WORDS.get(str(self.value).lower(), True) is None

    @property
    def number(self) -> int | float | None:
        """If it is written as JSON writes numbers."""
        is_number = self.is_plain and _NUMBER.fullmatch(str(self.value))
        return json.loads(str(self.value)) if is_number else None

    def text(self) -> str:
        if not isinstance(self.value, str):
            advice = "If it is text, put it in quotes, or in a block after |."
            raise self.place.error(f"Expected one value, and found {self._kind}. {advice}")
        if self.is_file:
            return read_text(self.file, FILE_BYTES)
        if self.value and re.match(r" #\S", self.after):
            raise self.place.error(
                f"YAML drops {self.after.split()[0]!r} and the rest of the line as a comment. "
                "Put the value in quotes, or put a space after the #."
            )
        return self.value

    @property
    def file(self) -> Path:
        """The file that it names, from the folder of the file that it is in."""
        path = self.place.path.parent / str(self.value)
        if "\0" in str(self.value) or not path.is_file():
            raise self.place.error(f"There is no file {str(path)!r}.")
        return path

    def members(self) -> list[Node]:
        """One value stands for a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def fields(self) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.place.error(f"Expected lines of 'name: value', and found {self._kind}.")
        return self.value

    def data(self, *, keep_spelling: bool = False) -> Any:
        """As JSON. With `keep_spelling`, a number such as 1.10, which would change, stays text."""
        if isinstance(self.value, list):
            return [one.data(keep_spelling=keep_spelling) for one in self.value]
        if isinstance(self.value, dict):
            return {key: one.data(keep_spelling=keep_spelling) for key, one in self.value.items()}
        if self.is_file and is_document(self.file):
            return read_document(self.file)
        text, number = self.text(), self.number
        if number is not None and math.isfinite(number):
            return text if keep_spelling and str(number) != text else number
        return _WORDS.get(text.lower(), text) if self.is_plain else text

    @property
    def _kind(self) -> str:
        if isinstance(self.value, str):
            return "text" if self.value else "nothing"
        return "a list" if isinstance(self.value, list) else "a mapping"


def read_yaml(path: Path) -> Node:
    return _Reader(path, read_data(path, FILE_BYTES)).document()


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._lines = re.split("[\n\x85\u2028\u2029]", text)
        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, Node] = {}
        self._aliased_values = self._aliased_chars = 0

    def document(self) -> Node:
        try:
            documents = (
                self._node(next(self._events), 0)
                for event in self._events
                if isinstance(event, yaml.DocumentStartEvent)
            )
            written = (node for node in documents if not node.is_null)
            first, second = next(written, None), next(written, None)
        except yaml.MarkedYAMLError as error:
            raise self._explained(error) from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode().count(b"\n", 0, error.position) + 1
            raise Place(self._path, line).error("YAML allows no control characters.") from None
        if first is None:
            raise Place(self._path).error("The file is empty.")
        if second:
            raise second.place.error("A second YAML document begins here. A file holds only one.")
        return first

    def _explained(self, error: yaml.MarkedYAMLError) -> FileError:
        place = self._place(error.problem_mark)
        # The parser takes such a line for text, and fails only on a later one.
        for number, text in list(enumerate(self._lines[: place.line], 1))[-2:]:
            if found := re.match(r"[ -]*([\w-]+:)?\xa0", text):
                return Place(self._path, number, found.end()).error(_NO_BREAK)
        line = "".join(self._lines[place.line - 1 : place.line])
        hint = next(hint for pattern, hint in _HINTS if re.search(pattern, line[:500]))
        began = self._place(error.context_mark).line if error.context_mark else place.line
        context = f", {error.context} from line {began}" if began != place.line else ""
        return place.error(f"Not valid YAML: {error.problem}{context}. {hint}")

    def _place(self, mark: Any) -> Place:
        return Place(self._path, mark.line + 1, mark.column + 1)

    def _node(self, event: Any, level: int) -> Node:
        place = self._place(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, level)
        _require_shallow(level, place)
        is_scalar = isinstance(event, yaml.ScalarEvent)
        if event.tag and not (is_scalar and event.tag in (FILE_TAG, *_TEXT_TAGS)):
            raise place.error(
                f"The tag {event.tag!r} is not allowed; only {FILE_TAG} is. "
                "Put text that begins with ! in quotes."
            )
        node = self._scalar(event, place) if is_scalar else self._collection(event, place, level)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, place: Place, level: int) -> Node:
        if (node := self._anchors.get(name)) is None:
            raise place.error(
                f"No complete &{name} comes before *{name}. Put text that begins with * in quotes."
            )
        self._aliased_values += node.values
        self._aliased_chars += node.chars
        if self._aliased_values > ALIASED_VALUES or self._aliased_chars > ALIASED_CHARS:
            most = f"{ALIASED_VALUES:,} values or {ALIASED_CHARS:,} characters"
            raise place.error(f"Aliases expand to more than the limit of {most}.")
        _require_shallow(level + node.depth, place)
        return node

    def _scalar(self, event: Any, place: Place) -> Node:
        node = Node(place, event.value, is_file=event.tag == FILE_TAG, chars=len(event.value))
        if not (event.style or event.tag):
            end, node.is_plain = event.end_mark, True
            line = self._lines[end.line] if end.line < len(self._lines) else ""
            node.after = line[end.column : end.column + 30]
        if node.is_file:
            node.chars = node.file.stat().st_size
        return node

    def _collection(self, start: Any, place: Place, level: int) -> Node:
        parts: list[Node] = []
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            parts.append(self._node(event, level + 1))
            if is_mapping and len(parts) % 2 and not isinstance(parts[-1].value, str):
                raise place.error(_QUOTE_BRACES if start.flow_style else "A key must be text.")
        node = _mapping(place, parts) if is_mapping else Node(place, parts)
        node.values = 1 + sum(part.values for part in parts)
        node.chars = sum(part.chars for part in parts)
        node.depth = 1 + max((part.depth for part in parts), default=0)
        return node


def _mapping(place: Place, parts: list[Node]) -> Node:
    own: dict[str, Node] = {}
    keys: dict[str, Place] = {}
    merged: list[Node] = []
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        name = str(key.value)
        if key.is_plain and (name.startswith("\xa0") or ":\xa0" in name):
            raise key.place.error(_NO_BREAK)
        if key.is_plain and name == "<<":
            merged += value.members()
        elif name in own:
            raise key.place.error(f"{name!r} is given twice: here and on line {keys[name].line}.")
        else:
            own[name], keys[name] = value, key.place
    for base in merged:
        for name, value in base.fields().items():
            own.setdefault(name, value)
            keys.setdefault(name, base.keys[name])
    return Node(place, own, keys=keys)


def _require_shallow(level: int, place: Place) -> None:
    if level > limits.INPUT_DEPTH:
        raise place.error(f"This is nested more than {limits.INPUT_DEPTH} levels deep.")
