"""Gemini's server tools and grounding, and the parts that Warmfront does not act on."""

from __future__ import annotations

from typing import Any

from warmfront.shared.records.messages import Citation, Native
from warmfront.shared.text import well_formed
from warmfront.workers.providers.base import Listener, as_json, server_result

Json = dict[str, Any]


def native(part: Json) -> Native:
    """It keeps its signature, which for a search holds what was found."""
    text = ""
    if call := part.get("toolCall"):
        text = f"[{str(call.get('toolType')).lower()}({as_json(call.get('args'))})]"
    elif code := part.get("executableCode"):
        text = f"[code_execution({as_json(code.get('code'))})]"
    elif result := part.get("codeExecutionResult"):
        text = server_result(result.get("output") or result.get("outcome") or "")
    return Native(as_json(part), well_formed(text))


class Grounding:
    """What the server's tools did for one reply. It comes in pieces, mostly with the last chunk."""

    def __init__(self) -> None:
        self.is_used = False
        self._queries: set[str] = set()
        self._sources: list[Json] = []
        self._supports: list[Json] = []

    def add(self, metadata: Json) -> None:
        self.is_used |= bool(metadata)
        self._queries.update(metadata.get("webSearchQueries") or ())
        self._sources += metadata.get("groundingChunks") or ()
        self._supports += metadata.get("groundingSupports") or ()

    def add_part(self, part: Json, listener: Listener) -> None:
        queries = ((part.get("toolCall") or {}).get("args") or {}).get("queries") or ()
        self.is_used = True
        self._queries.update(queries)
        if part.keys() & {"toolCall", "executableCode"}:
            listener.served(calls=max(1, len(queries)))
        elif part.keys() & {"toolResponse", "codeExecutionResult"}:
            listener.served(result_chars=len(as_json(part).encode()))

    @property
    def searches(self) -> int:
        """Each distinct query has a fee. The list often holds an empty one."""
        return len(self._queries - {""})

    @property
    def citations(self) -> tuple[Citation, ...]:
        found = []
        for support in self._supports:
            text = (support.get("segment") or {}).get("text") or ""
            for index in support.get("groundingChunkIndices") or ():
                for chunk in self._sources[index : index + 1]:
                    source = chunk.get("web") or chunk.get("retrievedContext") or {}
                    fields = (text, source.get("uri") or "", source.get("title") or "")
                    found.append(Citation(*map(well_formed, fields)))  # type: ignore[arg-type]
        return tuple(dict.fromkeys(found))
