"""The bounded memory that a view keeps of what may no longer be in the prompt."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace

import msgspec

from warmfront.shared.definitions.tools import BUILT_IN_NAMES, CALL_TOOL, DELEGATE
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.text import shorten
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.extracts import Source
from warmfront.workers.context.requests import Request
from warmfront.workers.context.working_set import Files, with_result

CALLS_KEPT = 1_024
OUTPUTS_KEPT = 60
OUTPUT_CHARS = 16_000


@dataclass
class Recent:
    objective: str = ""
    requests: tuple[Request, ...] = ()
    files: Files = field(default_factory=dict)
    outputs: tuple[Source, ...] = ()
    """The latest results that are not of files."""
    calls: dict[bytes, int] = field(default_factory=dict)
    """The last result of each distinct call."""
    tools_used: frozenset[str] = frozenset()
    read_backs: float = 0
    """How often the agent has fetched again what had left. Each summary halves it."""

    def copy(self) -> Recent:
        return replace(self, calls=dict(self.calls))

    def add_result(self, result: Entry, reply: int) -> None:
        assert result.call
        call, signature = real_call(result.call), signature_of(result)
        if call.name not in self.tools_used:
            self.tools_used |= {call.name}
        # Running a command again is no sign that anything was missed.
        self.read_backs += result.reads_back and (result.tool_kind != "exec")
        self.calls.pop(signature, None)
        self.calls[signature] = result.id
        if len(self.calls) > CALLS_KEPT:
            del self.calls[next(iter(self.calls))]
        files = with_result(self.files, call, result, reply)
        if files is self.files and call.name not in BUILT_IN_NAMES - {DELEGATE}:
            self._add_output(call, result)
        self.files = files

    def _add_output(self, call: ToolCall, result: Entry) -> None:
        arguments = (value for value in call.input.values() if isinstance(value, str | int))
        brief = shorten(" ".join(f"{call.name} {next(arguments, '')}"[:200].split()), 60)
        source = Source(result.id, brief, result.whole[:OUTPUT_CHARS])
        self.outputs = (*self.outputs[1 - OUTPUTS_KEPT :], source)


def real_call(call: ToolCall) -> ToolCall:
    """The call that a `call_tool` stands for, or the call itself."""
    name, arguments = call.input.get("name"), call.input.get("arguments", {})
    if call.name == CALL_TOOL and isinstance(name, str) and isinstance(arguments, dict):
        return ToolCall(call.id, name, arguments)
    return call


def call_signature(call: ToolCall) -> bytes:
    """The same for the same tool and arguments, in any order."""
    call = real_call(call)
    return hashlib.sha256(msgspec.json.encode((call.name, call.input), order="sorted")).digest()


def signature_of(result: Entry) -> bytes:
    return result.memo("signature", lambda entry: call_signature(entry.call) if entry.call else b"")
