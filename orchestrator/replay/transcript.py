"""A recorded conversation, and how an untidy record becomes one that can be played."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from warmfront.shared.definitions.tools import BUILT_IN_NAMES, CALL_TOOL, DISCOVER, RECALL
from warmfront.shared.records.messages import ToolCall, ToolDef
from warmfront.shared.records.usage import Tokens

TOOL_SECONDS, PERSON_SECONDS = 10.0, 45.0
"""The waits of a record that has no times."""
LONGEST_GAP_SECONDS = 7 * 86_400.0
GO_ON = "Go on."
_LOOKUP_FIELDS = {RECALL: {"ref", "query", "offset"}, DISCOVER: {"query"}}


@dataclass
class Said:
    """By the user, or by the program in the user's place."""

    text: str
    at: float | None = None


@dataclass
class Replied:
    text: str = ""
    thinking: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    at: float | None = None
    id: str = ""
    """The provider's, which the parts of one reply share."""
    model: str = ""
    tokens: Tokens | None = None


@dataclass
class Returned:
    call_id: str
    text: str
    at: float | None = None


Entry = Said | Replied | Returned


@dataclass
class Record:
    """What a reader found, in the order of the file."""

    name: str
    entries: list[Entry] = field(default_factory=list)
    instructions: str = ""
    tools: list[ToolDef] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    """What was skipped or changed, with the reason, and how often."""


@dataclass
class Step:
    """One model call."""

    reply: Replied
    asked: str = ""
    """The message that opens a turn. Otherwise the step follows the results of the one before."""
    after_seconds: float = 0.0
    """Since the call before."""
    results: list[str] = field(default_factory=list)
    """One for each of the reply's calls."""


@dataclass
class Transcript:
    name: str
    steps: list[Step]
    instructions: str = ""
    tools: list[ToolDef] = field(default_factory=list)
    began_at: float | None = None
    billed: list[Replied] = field(default_factory=list)
    """Every reply whose usage was recorded, played or not."""

    @property
    def seconds(self) -> float:
        return sum(step.after_seconds for step in self.steps)

    def turns(self) -> Iterator[list[Step]]:
        starts = [n for n, step in enumerate(self.steps) if step.asked]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            yield self.steps[start:end]


def assemble(record: Record) -> Transcript:
    """Every call gets its result, and every turn ends with an answer. Changes go in the notes."""
    entries, notes = _joined(record), record.notes
    results, lookups = _paired(entries, notes), _own_lookups(record)
    steps: list[Step] = []
    said: list[str] = []
    now = called_at = began_at = None
    for place, entry in enumerate(entries):
        if not isinstance(entry, Replied):
            said += [entry.text] if isinstance(entry, Said) and entry.text.strip() else []
            now = now if entry.at is None else entry.at
            continue
        step = _step(entry, results.get(place, {}), lookups, notes)
        if step is None:
            continue
        before = steps[-1] if steps else None
        if before and not before.results and not said:
            notes["replies in a row: joined"] += 1
            before.reply.text = f"{before.reply.text}\n{step.reply.text}".strip()
            before.reply.calls, before.results = step.reply.calls, step.results
            continue
        if before and before.results and said:
            notes["messages that came while tools ran: added to the last result"] += len(said)
            before.results[-1] = "\n\n".join([before.results[-1], *said])
        elif not (before and before.results):
            notes["replies before any message: given one"] += not said
            step.asked = "\n".join(said) or GO_ON
        if before and (now is None or called_at is None):
            step.after_seconds = PERSON_SECONDS if step.asked else TOOL_SECONDS
        elif before and now is not None and called_at is not None:
            step.after_seconds = as_wait(now - called_at)
        now = entry.at if now is None else now
        began_at, called_at, said = began_at if before else now, now, []
        steps.append(step)
    notes["messages at the end: nothing answers them"] += len(said)
    _end_with_an_answer(steps, notes)
    billed = [entry for entry in entries if isinstance(entry, Replied) and entry.tokens]
    tools = [ToolDef(legal_name(t.name), t.description, t.input_schema) for t in record.tools]
    return Transcript(record.name, steps, record.instructions, tools, began_at, billed)


def _joined(record: Record) -> list[Entry]:
    """Some programs write a line for each block of a reply, even between its results."""
    entries: list[Entry] = []
    replies: dict[str, Replied] = {}
    for entry in record.entries:
        if not isinstance(entry, Replied):
            entries.append(entry)
            continue
        last = entries[-1] if entries and not entry.tokens else None
        whole = replies.get(entry.id) or (last if isinstance(last, Replied) else None)
        if whole is None:
            entries.append(entry)
            replies |= {entry.id: entry} if entry.id else {}
            continue
        record.notes["parts of split replies: joined"] += 1
        whole.text = "\n".join(filter(None, [whole.text, entry.text]))
        whole.thinking = "\n".join(filter(None, [whole.thinking, entry.thinking]))
        whole.calls += [call for call in entry.calls if call not in whole.calls]
        whole.tokens = entry.tokens or whole.tokens
    return entries


def _paired(entries: list[Entry], notes: Counter[str]) -> dict[int, dict[int, str]]:
    """The results by the place of their reply and of their call. Some programs reuse ids."""
    results: dict[int, dict[int, str]] = {}
    awaited: dict[str, list[tuple[int, int]]] = {}
    for place, entry in enumerate(entries):
        if isinstance(entry, Replied):
            awaited |= {call.id: [] for call in entry.calls}
            for number, call in enumerate(entry.calls):
                awaited[call.id].append((place, number))
        elif isinstance(entry, Returned) and awaited.get(entry.call_id):
            reply, number = awaited[entry.call_id].pop(0)
            results.setdefault(reply, {})[number] = entry.text
        elif isinstance(entry, Returned):
            notes["tool results: their calls are missing"] += 1
    return results


def _fields_of(tool: ToolDef) -> set[str]:
    match tool.input_schema:
        case {"properties": dict(fields)}:
            return set(fields)
    return set()


def _own_lookups(record: Record) -> set[str]:
    """Another program may have a tool of the same name, which shows in its fields."""
    defined = {tool.name: _fields_of(tool) for tool in record.tools}
    calls = [call for one in record.entries if isinstance(one, Replied) for call in one.calls]
    return {
        name
        for name, fields in _LOOKUP_FIELDS.items()
        if defined.get(name, fields) == fields
        and all(call.input.keys() <= fields for call in calls if call.name == name)
    }


def _step(
    reply: Replied, results: dict[int, str], lookups: set[str], notes: Counter[str]
) -> Step | None:
    step = Step(Replied(reply.text.strip(), reply.thinking, id=reply.id))
    for number, call in enumerate(reply.calls):
        if number not in results:
            notes["tool calls: they were never answered"] += 1
        elif call.name in lookups:
            notes["look-ups of Warmfront's own: the replay makes those that it needs"] += 1
        else:
            step.reply.calls.append(_direct(call))
            step.results.append(results[number])
    notes["replies: they are empty, or were aborted"] += not (reply.calls or step.reply.text)
    return step if step.reply.text or step.results else None


def _direct(call: ToolCall) -> ToolCall:
    name, arguments = call.name, call.input
    if name == CALL_TOOL and isinstance(arguments.get("arguments"), dict):
        name, arguments = str(arguments.get("name")), arguments["arguments"]
    return ToolCall(call.id, legal_name(name), arguments)


def _end_with_an_answer(steps: list[Step], notes: Counter[str]) -> None:
    if steps and (last := steps[-1]).results:
        notes["tool calls at the end: no reply follows their results"] += len(last.results)
        last.reply.text, last.reply.calls, last.results = last.reply.text or "Done.", [], []


def as_wait(seconds: float) -> float:
    """Clocks in records go backwards, and jump by ages."""
    return min(max(0.0, seconds), LONGEST_GAP_SECONDS)


def legal_name(name: str) -> str:
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:63] or "tool"
    return f"{name}_" if name in BUILT_IN_NAMES else name


def inferred_tools(transcripts: Iterable[Transcript]) -> list[ToolDef]:
    """For the tools that are called and not defined, a schema that the calls fit."""
    types: dict[str, dict[str, set[str]]] = {}
    for transcript in transcripts:
        defined = {tool.name for tool in transcript.tools}
        calls = (call for step in transcript.steps for call in step.reply.calls)
        for call in (call for call in calls if call.name not in defined):
            fields = types.setdefault(call.name, {})
            for name, value in call.input.items():
                fields.setdefault(name, set()).add(_JSON_TYPES[type(value)])
    return [
        ToolDef(tool, "", {"type": "object", "properties": _properties(fields)})
        for tool, fields in sorted(types.items())
    ]


def _properties(fields: dict[str, set[str]]) -> dict[str, Any]:
    return {
        name: {"type": min(kinds)} if len(kinds) == 1 else {}
        for name, kinds in sorted(fields.items())
    }


_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
