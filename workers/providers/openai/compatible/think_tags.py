"""Reasoning in `<think>` tags, where a server has no parser that takes it out of the content."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from warmfront.workers.providers.base import TextKind

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags:
    """Sorts streamed content. Only a tag that opens the reply counts, and it may come in pieces."""

    def __init__(self) -> None:
        self._place: Literal["start", "inside", "after", "answer"] = "start"
        self._held = ""

    def split(self, piece: str) -> Iterator[tuple[str, TextKind]]:
        text, self._held = self._held + piece, ""
        if self._place == "start":
            if text.lstrip().startswith(OPEN):
                self._place, text = "inside", text.lstrip().removeprefix(OPEN)
            elif OPEN.startswith(text.lstrip()):
                self._held = text
            else:
                self._place = "answer"
        if self._place == "inside":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._place = "after"
            elif (cut := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            if thought:
                yield thought, "thinking"
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        if self._place == "answer" and text:
            yield text, "text"

    def rest(self) -> Iterator[tuple[str, TextKind]]:
        """What looked like the start of a tag when the stream ended."""
        if self._held:
            yield self._held, "thinking" if self._place == "inside" else "text"
