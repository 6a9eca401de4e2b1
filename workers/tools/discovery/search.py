"""Finds tools: by name, then by words, and by meaning where the `semantic` extra is installed."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from warmfront.shared.definitions.tools import Tool
from warmfront.workers.search.embeddings import Meanings
from warmfront.workers.search.ranking import B, blended, term_scores
from warmfront.workers.search.words import short_name, terms

FIELD_WEIGHTS = (3.0, 1.0, 0.3)
"""Of the name, the description and the parameters."""
QUERY_CHARS = 4_000
_IDENTIFIER = re.compile(r"[\w-]+")

Postings = dict[str, dict[int, float]]


class ToolIndex:
    """Searches a fixed set of tools. Threads may share it."""

    def __init__(self, tools: Sequence[Tool], *, semantic: bool = True) -> None:
        self._tools = sorted(tools, key=lambda tool: tool.name)
        self._names = {tool.name for tool in tools}
        self._by_key: dict[str, list[str]] = {}
        self._by_short_key: dict[str, list[str]] = {}
        for tool in self._tools:
            self._by_key.setdefault(_key(tool.name), []).append(tool.name)
            self._by_short_key.setdefault(_key(short_name(tool)), []).append(tool.name)
        self._meanings = Meanings([_gist(tool) for tool in self._tools]) if semantic else None

    def search(
        self, query: str, limit: int = 5, allowed: Callable[[str], bool] | None = None
    ) -> list[str]:
        """Names, best first. A query of names alone returns those tools and no others."""
        query = query[:QUERY_CHARS]
        permitted = allowed or (lambda name: True)
        named, only_names = self._named(query)
        found = list(dict.fromkeys(filter(permitted, named)))
        if only_names:
            return found
        if len(found) < limit:
            scores = self._scores(query, permitted)
            best = heapq.nsmallest(limit, scores, key=lambda at: (-scores[at], at))
            found += [name for at in best if (name := self._tools[at].name) not in found]
        return found[: max(limit, 0)]

    def _lookup(self, text: str) -> list[str]:
        if (name := text.strip()) in self._names:
            return [name]
        key = _key(text)
        return (self._by_key.get(key) or self._by_short_key.get(key) or []) if key else []

    def _named(self, query: str) -> tuple[list[str], bool]:
        """The tools that the query names, and whether it says nothing else."""
        named: list[str] = []
        only_names = True
        for part in filter(str.strip, re.split(r"[,;\n]", query)):
            if exact := self._lookup(part):
                named += exact
                continue
            for word in _IDENTIFIER.findall(part):
                # In a sentence, "search" is a word and "search_code" is a name.
                is_code = not word.isalpha() or word[1:] != word[1:].lower()
                exact = self._lookup(word) if is_code else []
                named += exact
                only_names = only_names and bool(exact)
        return named, only_names

    def _scores(self, query: str, permitted: Callable[[str], bool]) -> dict[int, float]:
        by_words: defaultdict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms(query)):
            for at, score in self._postings.get(term, {}).items():
                by_words[at] += score
        scores = {at: score for at, score in by_words.items() if permitted(self._tools[at].name)}
        similarities = self._meanings.similarities(query) if self._meanings else None
        if similarities is None:
            return scores
        ranked = blended(scores, dict(enumerate(similarities)))
        return {at: score for at, score in ranked.items() if permitted(self._tools[at].name)}

    @cached_property
    def _postings(self) -> Postings:
        """BM25F scores by term. Built on first use, since most queries are names."""
        documents = [[terms(text) for text in _fields(tool)] for tool in self._tools]
        means = [sum(map(len, field)) / len(field) for field in zip(*documents, strict=True)]
        counts: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for at, document in enumerate(documents):
            for field, weight, mean in zip(document, FIELD_WEIGHTS, means, strict=True):
                for term, count in Counter(field).items():
                    counts[term][at] += weight * count / (1 - B + B * len(field) / mean)
        return {term: term_scores(found, len(documents)) for term, found in counts.items()}


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _fields(tool: Tool) -> tuple[str, str, str]:
    parameters = []
    for name, schema in tool.input_schema.get("properties", {}).items():
        parameters.append(name)
        if isinstance(schema, dict):
            parameters += [schema.get("description", ""), *map(str, schema.get("enum", ()))]
    prose = f"{tool.source or ''} {tool.summary or ''} {tool.description}"
    return short_name(tool), prose, " ".join(parameters)


def _gist(tool: Tool) -> str:
    name = re.sub(r"[_-]+", " ", tool.name)
    return f"{name}: {tool.summary or ''} {tool.description}"
