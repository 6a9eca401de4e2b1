"""The forms in which programs record conversations."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from warmfront.orchestrator.replay.messages import (
    Json,
    entries_of,
    text_in,
    time_in,
    tokens_in,
    tool_in,
)
from warmfront.orchestrator.replay.transcript import Record, Replied, Returned, Said
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.records.usage import Tokens

MALFORMED = (AttributeError, InvalidRequest, LookupError, OverflowError, TypeError, ValueError)
OWN_SUMMARIES = "summaries by the recording program: the replay makes its own"
LOCAL_COMMANDS = "local commands: no model saw them"
_LOCAL = re.compile(r"<(command-name|local-command-\w+)>|Caveat: The messages below")
_BASH = re.compile(r"```bash\s*\n(.*?)\n```", re.DOTALL)


def records_in(name: str, document: Any) -> Iterator[Record]:
    """The conversations in a file's JSON, or in the list of its lines."""
    if isinstance(document, dict):
        yield from _conversation(name, document)
    elif isinstance(document, list):
        items = [item for item in document if isinstance(item, dict)]
        types = {str(item.get("type")) for item in items if isinstance(item.get("message"), dict)}
        if types & {"user", "assistant"}:
            yield _claude_code(name, items)
        elif "message" in types:
            yield _read(Record(name), items, _pi_line)
        elif any("role" in item for item in items):
            yield _read(Record(name), document, _message)
        else:
            for number, part in enumerate(document, 1):
                yield from records_in(f"{name}#{number}" if len(document) > 1 else name, part)


def _read(record: Record, items: list[Any], read: Callable[[Record, Json], None]) -> Record:
    for item in items:
        try:
            read(record, item)
        except MALFORMED:
            record.notes["entries: they are malformed"] += 1
    return record


def _conversation(name: str, document: Json) -> Iterator[Record]:
    found = (document.get(key) for key in ("messages", "traj", "history"))
    items = next((one for one in found if isinstance(one, list)), None)
    if items is None:
        return
    record = _read(Record(name), [document], _prefix)
    if str(document.get("trajectory_format")).startswith("mini-swe-agent"):
        _read(record, items, _mini_swe_message)
    elif any(isinstance(item, dict) and "action" in item for item in items):
        _read(record, items, _openhands_event)
    else:
        _read(record, items, _message)
    for entry in record.entries:
        if isinstance(entry, Replied):
            entry.model = entry.model or str(document.get("model") or "")
    yield record


def _prefix(record: Record, document: Json) -> None:
    system = document.get("system") or document.get("instructions")
    record.instructions = text_in(system, record.notes)
    _read(record, document.get("tools") or [], lambda _, one: record.tools.append(tool_in(one)))


def _message(record: Record, message: Json) -> None:
    at = time_in(message, record.notes)
    if message.get("role") in ("system", "developer"):
        text = text_in(message["content"], record.notes)
        if record.entries:
            record.entries.append(Said(text, at))
        else:
            record.instructions = f"{record.instructions}\n\n{text}".strip()
    elif "ref" in message and "text" in message:
        # An imported message has no job, and its time is that of the import.
        _exported_row(record, message, at if message.get("job") else None)
    else:
        record.entries += entries_of(message, at, record.notes)


def _exported_row(record: Record, row: Json, at: float | None) -> None:
    """Of `warmfront export --session`."""
    text = text_in(row["text"], record.notes)
    if row["role"] == "assistant":
        calls = [ToolCall(c["id"], c["name"], dict(c["input"])) for c in row["tool_calls"]]
        record.entries.append(Replied(text, calls=calls, at=at))
    elif row["call_id"]:
        record.entries.append(Returned(row["call_id"], text, at))
    else:
        record.entries.append(Said(text, at))


def _claude_code(name: str, lines: list[Json]) -> Record:
    spoken = [line for line in lines if line.get("type") in ("user", "assistant")]
    has_main_chain = not all(line.get("isSidechain") for line in spoken)
    seen: set[str] = set()
    asked_after: dict[str, int] = {}

    def read(record: Record, line: Json) -> None:
        message, notes = line["message"], record.notes
        if line.get("isSidechain") and has_main_chain:
            notes["lines of side chains: a sub-agent has a prompt of its own"] += 1
        elif line.get("uuid") and line["uuid"] in seen:
            notes["lines: they repeat earlier ones"] += 1
        elif line.get("isCompactSummary"):
            notes[OWN_SUMMARIES] += 1
        elif message.get("model") == "<synthetic>":
            notes["error notices: no model wrote them"] += 1
        else:
            seen.add(line.get("uuid") or "")
            entries = entries_of({"role": line["type"], **message}, time_in(line, notes), notes)
            if entries and isinstance(first := entries[0], Said):
                if _LOCAL.match(first.text):
                    notes[LOCAL_COMMANDS] += 1
                    return
                if (parent := line.get("parentUuid")) and not line.get("isMeta"):
                    _rewind(record, asked_after, parent)
            record.entries += entries

    return _read(Record(name), spoken, read)


def _rewind(record: Record, asked_after: dict[str, int], parent: str) -> None:
    """A second message with the same parent takes the place of the first, and all after it."""
    start = asked_after.setdefault(parent, len(record.entries))
    record.notes["lines of abandoned branches: the user went back"] += len(record.entries[start:])
    del record.entries[start:]


def _pi_line(record: Record, line: Json) -> None:
    record.notes[OWN_SUMMARIES] += line["type"] == "compaction"
    if line["type"] != "message":
        return
    message, at = line["message"], time_in(line, record.notes)
    if message["role"] == "toolResult":
        text = text_in(message["content"], record.notes)
        record.entries.append(Returned(message["toolCallId"], text, at))
    elif message["role"] == "user":
        record.entries.append(Said(text_in(message["content"], record.notes), at))
    elif message["role"] == "assistant":
        blocks = [
            {**b, "type": "tool_use", "input": b["arguments"]} if b["type"] == "toolCall" else b
            for b in message["content"]
        ]
        usage = message.get("usage") or {}
        new, read, written = (int(usage.get(n, 0)) for n in ("input", "cacheRead", "cacheWrite"))
        tokens = Tokens(new, read, written, output=int(usage.get("output", 0)))
        for entry in entries_of({"role": "assistant", "content": blocks}, at, record.notes):
            if isinstance(entry, Replied) and tokens.prompt:
                entry.model, entry.tokens = str(message.get("model")), tokens
            record.entries.append(entry)
    else:
        record.notes[LOCAL_COMMANDS] += 1


def _mini_swe_message(record: Record, message: Json) -> None:
    """Its model writes a command in a code block, and the output comes back as a message."""
    last = record.entries[-1] if record.entries else None
    if message["role"] == "user" and isinstance(last, Replied) and last.calls:
        text = text_in(message["content"], record.notes)
        record.entries.append(Returned(last.calls[0].id, text))
    elif message["role"] != "assistant" or message.get("tool_calls"):
        _message(record, message)
    else:
        response = (message.get("extra") or {}).get("response") or {}
        text, at = text_in(message["content"], record.notes), time_in(response, record.notes)
        reply = Replied(text, "", [], at, "", response.get("model", ""))
        reply.tokens = tokens_in(response.get("usage"))
        for choice in response.get("choices", ()):
            reply.thinking = choice["message"].get("reasoning") or ""
        if len(commands := _BASH.findall(text)) == 1:
            reply.text = _BASH.sub("", text)
            reply.calls = [ToolCall(str(len(record.entries)), "bash", {"command": commands[0]})]
        if last:
            last.at = at  # A response is dated by its request.
        record.entries.append(reply)


def _openhands_event(record: Record, event: Json) -> None:
    at, call, action = (
        time_in(event, record.notes),
        event.get("tool_call_metadata"),
        event.get("action"),
    )
    if action == "system":
        _prefix(record, {"system": event["args"]["content"], "tools": event["args"].get("tools")})
    elif call and action:
        response = call["model_response"]
        known = {name: response.get(name) for name in ("id", "model", "usage")}
        record.entries += entries_of(response["choices"][0]["message"] | known, at, record.notes)
    elif call:
        text = text_in(event["content"], record.notes)
        record.entries.append(Returned(call["tool_call_id"], text, at))
    elif action == "message":
        text = text_in(event["args"]["content"], record.notes)
        record.entries.append(Said(text, at) if event["source"] == "user" else Replied(text, at=at))
