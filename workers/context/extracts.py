"""Key lines of what has left the prompt: where the names that the work keeps using are found.

A summary says what happened. These lines give the exact signatures, imports, paths and ids, each
under the file or call that it is from, with the ref that shows the rest.
"""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

LINE_CHARS = 160
OWN_WEIGHT = 3
"""A name that the agent has used counts for more than one that it has only seen."""
SEEN_ONCE_WEIGHT = 0.3
DEFINITION_WEIGHT = 1.5
_WORD = re.compile(r"\w[\w./-]{4,120}\w")
_IS_NAME = re.compile(r"[_/.\d]|[a-z][A-Z]")
_DEFINITION = re.compile(
    r"(?: *\d+[\t→])?(?:#{1,4} |[ \t]{0,8}(?:export|pub|public|private|protected|static|async"
    r"|def\w*|class|function|func|fn|interface|struct|enum|impl|trait|module|type) )"
)


@dataclass(frozen=True)
class Source:
    id: int
    """The entry that held the text."""
    label: str
    text: str


def key_lines(sources: Sequence[Source], said: Sequence[str], shown: str, chars: int) -> str:
    """About `chars` of the sources. What the agent has `said` tells which names matter most."""
    weights = _weights([source.text for source in sources], said, set(_WORD.findall(shown)))
    texts = [source.text.splitlines() for source in sources]
    # The newest place of each distinct line.
    places = {
        line: (source, number)
        for source, lines in enumerate(texts)
        for number, line in enumerate(lines)
        if len(line) <= LINE_CHARS
    }

    def worth(line: str) -> float:
        weight = math.fsum(weights.get(name, 0) for name in set(_WORD.findall(line)))
        return weight * (DEFINITION_WEIGHT if _DEFINITION.match(line) else 1) / (len(line) + 10)

    # A line is worth less once others show its names, so each is valued again as it comes up.
    heap = [(-value, line) for line in places if (value := worth(line))]
    heapq.heapify(heap)
    chosen: defaultdict[int, list[int]] = defaultdict(list)
    while heap:
        best, line = heapq.heappop(heap)
        if (value := worth(line)) < -best:
            if value:
                heapq.heappush(heap, (-value, line))
            continue
        source, number = places[line]
        chars -= len(line) + 1 + (0 if source in chosen else len(sources[source].label) + 12)
        if chars < 0:
            break
        chosen[source].append(number)
        for name in _WORD.findall(line):
            weights.pop(name, None)

    lines: list[str] = []
    for source, numbers in sorted(chosen.items()):
        lines.append(f"[ref {sources[source].id}, {sources[source].label}]")
        lines += (texts[source][number] for number in sorted(numbers))
    return "\n".join(lines)


def _weights(seen: Sequence[str], said: Sequence[str], shown: set[str]) -> dict[str, float]:
    uses: defaultdict[str, float] = defaultdict(float)
    for weight, texts in ((1, seen), (OWN_WEIGHT, said)):
        for text in texts:
            for name, count in Counter(_WORD.findall(text)).items():
                uses[name] += weight * (1 + math.log(count) / 2)
    return {
        name: math.sqrt(count) if count > 1 else SEEN_ONCE_WEIGHT
        for name, count in uses.items()
        if name not in shown and _IS_NAME.search(name)
    }
