"""The system prompt's list of what can be discovered."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from warmfront.shared.definitions.tools import DISCOVER, Tool
from warmfront.shared.text import shorten
from warmfront.workers.search.words import short_name, words

MAX_CHARS = 3_200
"""Names repay their space: a search by name returns one definition, and any other up to five."""
MAX_SOURCES = 40
HEADING = f"More tools exist. Load them with {DISCOVER}, by name or by what you need."
_VERBS = frozenset({"add", "create", "delete", "get", "list", "remove", "set", "update"})


def directory(tools: Sequence[Tool]) -> str:
    """A line per source: its tools' names where they fit, and otherwise their commonest words."""
    if not tools:
        return ""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for tool in tools:
        groups[tool.source or ""].append(short_name(tool))
    sources = sorted(groups, key=lambda source: (bool(source), -len(groups[source]), source))
    listed, others = sources[:MAX_SOURCES], sources[MAX_SOURCES:]
    ending = [f"- {sum(len(groups[s]) for s in others)} more from other servers"] if others else []

    room = MAX_CHARS - len("\n".join([HEADING, *ending]))
    lines: dict[str, str] = {}
    # The shortest first, so that what they leave of their share goes to the longer ones.
    for source in sorted(listed, key=lambda source: (len(", ".join(groups[source])), source)):
        share = room // (len(listed) - len(lines))
        lines[source] = _line(source, sorted(groups[source]), share - 1)
        room -= len(lines[source]) + 1
    return "\n".join([HEADING, *(lines[source] for source in sorted(lines)), *ending])


def _line(source: str, names: list[str], chars: int) -> str:
    label = f"- {shorten(source, 32)}: " if source else "- "
    if len(line := label + ", ".join(names)) <= chars:
        return line
    counts = Counter(word for name in names for word in set(words(name)))
    topics = sorted(counts, key=lambda word: (-counts[word], word))
    line, joint = f"{label}{len(names)} tools", " for "
    for topic in [word for word in topics if word.isalpha() and word not in _VERBS][:60]:
        if len(line + joint + topic) > chars:
            break
        line, joint = line + joint + topic, ", "
    return line
