"""The bounded memory that a view keeps of what may no longer be in the prompt."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec

from warmfront.shared.messages import ToolCall
from warmfront.shared.tools import CALL_TOOL
from warmfront.workers.context.digests import ranked_names
from warmfront.workers.context.entries import Entry

REQUESTS_KEPT = 200
REQUEST_CHARS_KEPT = 200_000
LONGEST_REQUEST_CHARS = 20_000
FILES_KEPT = 12
FILE_CHARS_KEPT = 64_000
CALLS_KEPT = 1_024
PATH_ARGUMENTS = ("path", "file_path", "filepath", "filename", "file", "file_name", "target_file")
K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True)
class FileRead:
    id: int
    text: str

    @cached_property
    def names(self) -> list[str]:
        return ranked_names(self.text)


class FileUse(NamedTuple):
    turn: int
    reads: tuple[FileRead, ...]
    """The fullest, then the latest if that is another."""
    changed: bool
    """Whether the agent has written to it since the last of them."""


@dataclass
class Recent:
    objective: str = ""
    requests: dict[int, str] = field(default_factory=dict)
    files: dict[str, FileUse] = field(default_factory=dict)
    """By path, least recently used first."""
    calls: dict[bytes, int] = field(default_factory=dict)
    """The last result of each distinct call."""
    tools_used: frozenset[str] = frozenset()

    def copy(self) -> Recent:
        copies = dict(self.requests), dict(self.files), dict(self.calls)
        return Recent(self.objective, *copies, self.tools_used)

    def add_request(self, event_id: int, text: str) -> None:
        self.objective = self.objective or text
        if len(text) > LONGEST_REQUEST_CHARS:  # A pasted document must not push the others out.
            return
        _remember(self.requests, event_id, text, REQUESTS_KEPT)
        while sum(map(len, self.requests.values())) > REQUEST_CHARS_KEPT:
            del self.requests[next(iter(self.requests))]

    def add_result(self, result: Entry, whole: str) -> None:
        assert result.call
        name = real_call(result.call).name
        if name not in self.tools_used:
            self.tools_used |= {name}
        _remember(self.calls, signature_of(result), result.id, CALLS_KEPT)
        path = path_of(result.call)
        if result.is_error or path is None or result.tool_kind not in ("file_read", "file_write"):
            return
        reads = self.files[path].reads if path in self.files else ()
        if result.tool_kind == "file_read":
            read = FileRead(result.id, whole[:FILE_CHARS_KEPT])
            is_part = reads and len(read.text) < len(reads[0].text) / 2
            reads = (reads[0], read) if is_part else (read,)
        use = FileUse(result.turn, reads, result.tool_kind == "file_write")
        _remember(self.files, path, use, FILES_KEPT)


def real_call(call: ToolCall) -> ToolCall:
    """The call that a `call_tool` stands for, or the call itself."""
    name, arguments = call.input.get("name"), call.input.get("arguments", {})
    if call.name == CALL_TOOL and isinstance(name, str) and isinstance(arguments, dict):
        return ToolCall(call.id, name, arguments)
    return call


def path_of(call: ToolCall) -> str | None:
    arguments = real_call(call).input
    paths = (arguments.get(name) for name in PATH_ARGUMENTS)
    return next((path for path in paths if isinstance(path, str)), None)


def call_signature(call: ToolCall) -> bytes:
    """The same for the same tool and arguments, in any order."""
    call = real_call(call)
    return hashlib.sha256(msgspec.json.encode((call.name, call.input), order="sorted")).digest()


def signature_of(result: Entry) -> bytes:
    return result.memo("signature", lambda entry: call_signature(entry.call) if entry.call else b"")


def _remember(items: dict[K, V], name: K, value: V, limit: int) -> None:
    items.pop(name, None)
    items[name] = value
    if len(items) > limit:
        del items[next(iter(items))]
