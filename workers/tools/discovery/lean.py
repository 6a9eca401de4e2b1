"""Short definitions. What one leaves out becomes the tool's guide."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

from warmfront.shared.definitions.policies import Tier
from warmfront.shared.definitions.tools import SUMMARY_CHARS, Tool
from warmfront.shared.records.messages import ToolDef
from warmfront.shared.text import shorten
from warmfront.workers.search.words import words

MIN_SAVING_CHARS = 100
"""A guide is written to the cache in each session that uses the tool, so a small cut loses."""
ALIKE = 0.6
HINT_CHARS = 70
HINT_WORDS = 4
OPTIONAL_DESCRIPTION_CHARS: dict[Tier, int] = {"small": 0, "medium": 80}
_SENTENCE_END = re.compile(r"[.!?](?= [^a-z])|[\u3002\uff01\uff1f]")


def as_written(tool: Tool, *, deferred: bool = False) -> ToolDef:
    return ToolDef(tool.name, tool.description, tool.input_schema, deferred)


def lean_definitions(
    tools: Sequence[Tool], *, mode: Literal[True, "auto"], tier: Tier
) -> dict[str, ToolDef]:
    """The definitions by name, each shortened if that is allowed and worth it."""
    rivals = _rivals(tools)
    return {tool.name: _lean(tool, rivals.get(tool.name), mode, tier) for tool in tools}


def _lean(tool: Tool, rival: Tool | None, mode: Literal[True, "auto"], tier: Tier) -> ToolDef:
    description, guide = tool.description, []
    # A tool with side effects may not run before its guide is seen, which costs a model call.
    if mode is True or tool.summary or not tool.has_side_effects:
        hint = _hint(tool, rival) if rival else ""
        short = tool.summary or _opening(description, SUMMARY_CHARS - len(hint)) + hint
        asked_for = mode is True and len(description) > SUMMARY_CHARS
        if asked_for or len(description) - len(short) >= MIN_SAVING_CHARS:
            description, guide = short, [tool.description]

    schema, notes = _pruned(tool.input_schema, tier)
    if sum(map(len, notes)) >= MIN_SAVING_CHARS or (guide and notes):
        guide.append("\n".join(["Optional parameters:", *notes]))
    else:
        schema = tool.input_schema
    return ToolDef(tool.name, description, schema, guide="\n\n".join(guide))


def _opening(description: str, chars: int) -> str:
    """As many whole sentences as fit, or failing that as many whole words."""
    text = " ".join(description.split())
    if len(text) <= chars:
        return text
    ends = [end.end() for end in _SENTENCE_END.finditer(text[: chars + 2]) if end.end() <= chars]
    if ends and ends[-1] >= chars // 5:
        return text[: ends[-1]]
    whole_words = text[:chars].rpartition(" ")[0]
    return whole_words + "…" if len(whole_words) >= chars // 2 else shorten(text, chars)


def _rivals(tools: Sequence[Tool]) -> dict[str, Tool]:
    """For each tool whose opening reads like another's, the closest such tool."""
    openings = {tool.name: _opening(tool.description, SUMMARY_CHARS) for tool in tools}
    vocabulary = {name: set(words(opening)) for name, opening in openings.items()}
    by_name = sorted(tools, key=lambda tool: tool.name)
    by_opening = sorted(by_name, key=lambda tool: openings[tool.name])
    closest: dict[str, tuple[float, Tool]] = {}
    # Look-alikes sort next to each other, which spares comparing every pair.
    for one, other in (*pairwise(by_name), *pairwise(by_opening)):
        ours, theirs = vocabulary[one.name], vocabulary[other.name]
        likeness = len(ours & theirs) / (len(ours | theirs) or 1)
        for tool, rival in ((one, other), (other, one)):
            if likeness >= ALIKE and likeness > closest.get(tool.name, (0.0,))[0]:
                closest[tool.name] = likeness, rival
    return {name: rival for name, (_, rival) in closest.items()}


def _hint(tool: Tool, rival: Tool) -> str:
    theirs = set(words(rival.description))
    own = [word for word in dict.fromkeys(words(tool.description)) if word not in theirs]
    for count in range(min(HINT_WORDS, len(own)), 0, -1):
        hint = f" Unlike {rival.name}: {', '.join(own[:count])}."
        if len(hint) <= HINT_CHARS:
            return hint
    return ""


def _pruned(schema: dict[str, Any], tier: Tier) -> tuple[dict[str, Any], list[str]]:
    """The schema without the descriptions of optional parameters, and those descriptions."""
    notes: list[str] = []
    if tier not in OPTIONAL_DESCRIPTION_CHARS:
        return schema, notes

    def prune(node: Any, path: str, optional: bool) -> Any:
        if not isinstance(node, dict):
            return node
        node = dict(node)
        if optional and len(node.get("description", "")) > OPTIONAL_DESCRIPTION_CHARS[tier]:
            notes.append(f"- {path}: {node.pop('description')}")
        if "items" in node:
            node["items"] = prune(node["items"], f"{path}[]", optional)
        if "properties" in node:
            required = node.get("required") or ()
            node["properties"] = {
                name: prune(child, f"{path}.{name}" if path else name, name not in required)
                for name, child in node["properties"].items()
            }
        return node

    return prune(schema, "", False), notes
