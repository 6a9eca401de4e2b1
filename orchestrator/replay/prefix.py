"""Gives a transcript the instructions and tools that its record lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from warmfront.orchestrator.loaders.source import Place
from warmfront.orchestrator.replay.files import read_document
from warmfront.orchestrator.replay.messages import tool_in
from warmfront.orchestrator.replay.readers import MALFORMED
from warmfront.orchestrator.replay.transcript import Transcript, inferred_tools, legal_name
from warmfront.shared.definitions.tools import BUILT_IN_NAMES, Tool
from warmfront.shared.records.messages import ToolDef
from warmfront.shared.text import CHARS_PER_TOKEN, estimate_tokens

ROUNDING_TOKENS = 1_000
_FILLER = "Stands for instructions. "


def read_tools(path: Path) -> list[ToolDef]:
    """A list of definitions in Anthropic's, OpenAI's or MCP's form, or an object with `tools`."""
    try:
        document = read_document(path, Counter())
        listed = document["tools"] if isinstance(document, dict) else document
        return list(map(tool_in, listed))
    except (*MALFORMED, RecursionError):
        raise Place(path).error("Expected a list of tools, each with a name.") from None


def completed(
    transcripts: Sequence[Transcript],
    instructions: str | None,
    tools: Sequence[ToolDef],
    notes: Counter[str],
) -> list[Transcript]:
    """Those with the same instructions are taken for one agent's, and so get the same tools."""
    whole = [_with_stated(one, instructions, tools, notes) for one in transcripts]
    alike: dict[str, list[Transcript]] = {}
    for transcript in whole:
        alike.setdefault(transcript.instructions, []).append(transcript)
    for group in alike.values():
        inferred = inferred_tools(group)
        for transcript in group:
            defined = {tool.name for tool in transcript.tools}
            transcript.tools += [tool for tool in inferred if tool.name not in defined]
    return whole


def _with_stated(
    transcript: Transcript, instructions: str | None, tools: Sequence[ToolDef], notes: Counter[str]
) -> Transcript:
    defined: dict[str, ToolDef] = {}
    for tool in (*transcript.tools, *tools):
        if tool.name in BUILT_IN_NAMES:
            continue
        try:
            valid = Tool(legal_name(str(tool.name)), tool.description, tool.input_schema)
        except (ValidationError, TypeError):
            notes["tool definitions: they are not valid, so the calls stand in for them"] += 1
        else:
            defined[valid.name] = ToolDef(valid.name, valid.description, valid.input_schema)
    instructions = transcript.instructions if instructions is None else instructions
    return replace(transcript, instructions=instructions, tools=list(defined.values()))


def unrecorded_tokens(transcript: Transcript) -> int:
    """Of a system prompt that is missing, going by the usage of the first call."""
    first = transcript.billed[0].tokens if transcript.billed else None
    if transcript.instructions or first is None:
        return 0
    known = estimate_tokens(transcript.steps[0].asked) + sum(t.tokens for t in transcript.tools)
    return max(0, round((first.prompt - known) / ROUNDING_TOKENS) * ROUNDING_TOKENS)


def filled(transcript: Transcript) -> Transcript:
    repeats = unrecorded_tokens(transcript) * CHARS_PER_TOKEN // len(_FILLER)
    return replace(transcript, instructions=transcript.instructions or _FILLER * repeats)
