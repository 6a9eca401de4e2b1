"""BM25, and its blend with similarity of meaning."""

from __future__ import annotations

import math
from collections.abc import Mapping

K1, B = 1.2, 0.75
MEANING_WEIGHT = 0.6
MIN_SIMILARITY = 0.25
"""What a text needs when it shares no word with the query."""


def term_scores(counts: Mapping[int, float], documents: int) -> dict[int, float]:
    """One term's BM25 score in each document that has it. Counts are normalised by length."""
    rarity = math.log(1 + (documents - len(counts) + 0.5) / (len(counts) + 0.5))
    return {at: rarity * count / (K1 + count) for at, count in counts.items()}


def blended(by_words: Mapping[int, float], by_meaning: Mapping[int, float]) -> dict[int, float]:
    top = max(by_words.values(), default=1.0)
    closest = max([*by_meaning.values(), MIN_SIMILARITY])
    similar = (at for at, similarity in by_meaning.items() if similarity >= MIN_SIMILARITY)
    return {
        at: (1 - MEANING_WEIGHT) * by_words.get(at, 0) / top
        + MEANING_WEIGHT * by_meaning.get(at, 0) / closest
        for at in {*by_words, *similar}
    }
