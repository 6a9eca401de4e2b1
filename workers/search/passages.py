"""Finds the passages of long texts that best match a query."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from warmfront.workers.search.embeddings import Meanings
from warmfront.workers.search.ranking import blended, term_scores
from warmfront.workers.search.words import terms

PASSAGE_CHARS = 500
MARGIN_CHARS = 120
QUERY_CHARS = 1_000
QUERY_TERMS = 16
LEAST_ROOT_CHARS = 5
EMBEDDED_PASSAGES = 300
"""Each takes a few milliseconds, once."""


class Source(NamedTuple):
    ref: int
    text: str
    is_prose: bool
    """Whether it is also compared by meaning."""


class Passage(NamedTuple):
    ref: int
    offset: int
    text: str


def best_passages(sources: Sequence[Source], query: str, limit: int) -> list[Passage]:
    """Best first, and the newer of equals. One word in common is enough."""
    places = [(one, at) for one in sources for at in range(0, len(one.text), PASSAGE_CHARS)]
    query = query[:QUERY_CHARS]

    def occurrences(pattern: re.Pattern[str]) -> Counter[int]:
        counts, first = Counter[int](), 0
        for source in sources:
            starts = (match.start() for match in pattern.finditer(source.text))
            counts.update(first + start // PASSAGE_CHARS for start in starts)
            first += -(-len(source.text) // PASSAGE_CHARS)
        return counts

    # Scanning for the query's words is far quicker than splitting a whole session into words.
    by_words: dict[int, float] = {}
    for term in list(dict.fromkeys(terms(query)))[:QUERY_TERMS]:
        for at, score in term_scores(occurrences(_pattern(term)), len(places)).items():
            by_words[at] = by_words.get(at, 0) + score
    prose = [at for at, (source, _) in enumerate(places) if source.is_prose][-EMBEDDED_PASSAGES:]
    similarities = Meanings([_passage(*places[at]).text for at in prose]).similarities(query)
    scores = blended(by_words, dict(zip(prose, similarities or (), strict=False)))
    for at in occurrences(re.compile(re.escape(query), re.IGNORECASE)):
        scores[at] = scores.get(at, 0) + 1
    best = heapq.nlargest(limit, scores, key=lambda at: (scores[at], at))
    return [_passage(*places[at]) for at in best]


def _pattern(term: str) -> re.Pattern[str]:
    """A long stem matches inside words too, so "allergies" finds "allergic"."""
    root = term.rstrip("aeiouy") if len(term) > LEAST_ROOT_CHARS else re.sub(r"(?<=..)i$", "", term)
    starts_word = len(root) < LEAST_ROOT_CHARS and root.isascii()
    return re.compile(r"(?<![^\W_])" * starts_word + re.escape(root), re.IGNORECASE)


def _passage(source: Source, at: int) -> Passage:
    start = max(0, at - MARGIN_CHARS)
    return Passage(source.ref, start, source.text[start : at + PASSAGE_CHARS + MARGIN_CHARS])
