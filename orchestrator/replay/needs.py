"""What each recorded step took from earlier in its conversation, and so has to be shown."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from warmfront.orchestrator.replay.transcript import Step, Transcript
from warmfront.shared.records.arguments import replaced_texts, strings_in
from warmfront.shared.records.messages import ToolCall

COPIED_LINE_CHARS = 40
REPLACED_LINE_CHARS = 12
"""Shorter lines are too common to have come from any one place."""
EXCERPT_CHARS = 6_000
_TOKEN = re.compile(r"\w[\w./-]{6,}\w")
_UNLIKE_A_WORD = re.compile(r"[\d_./]|[a-z][A-Z]")


class Need(NamedTuple):
    text: str
    place: int
    """Where the conversation has it."""
    call: ToolCall
    """What fetches it again."""


def names_in(text: str) -> list[str]:
    """Paths, identifiers and figures, which a model cannot guess."""
    return list(filter(_UNLIKE_A_WORD.search, _TOKEN.findall(text)))


class Needs:
    """A step needs the names and long lines that it repeats from a tool's result, where they
    first appeared in one, and the text that its edits replace, whoever wrote that."""

    def __init__(self, transcript: Transcript) -> None:
        parts = [transcript.instructions, *(tool.text for tool in transcript.tools)]
        self._calls: list[ToolCall | None] = [None] * len(parts)
        replies = []
        for step in transcript.steps:
            replies.append(len(parts) + 1)
            said = [step.reply.thinking, step.reply.text, *_arguments(step)]
            parts += [step.asked, "\n".join(said), *step.results]
            self._calls += [None, None, *step.reply.calls]
        self._text, self._starts = "\n".join(parts), [0]
        for part in parts:
            self._starts.append(self._starts[-1] + len(part) + 1)
        self._first: dict[str, int] = {}
        self.by_step = [
            list(self._of(step, part)) for step, part in zip(transcript.steps, replies, strict=True)
        ]

    def excerpt(self, needs: list[Need]) -> str:
        """What a narrow second reading would return."""
        place = needs[0].place
        part = bisect_right(self._starts, place) - 1
        start = max(self._starts[part], place - EXCERPT_CHARS // 4)
        around = self._text[start : min(start + EXCERPT_CHARS, self._starts[part + 1])]
        return "\n".join([around, *(need.text for need in needs if need.text not in around)])

    def _of(self, step: Step, part: int) -> Iterator[Need]:
        end, arguments = self._starts[part], "\n".join(_arguments(step))
        repeated = {*names_in(f"{arguments}\n{step.reply.text}"), *_lines(arguments)}
        for text in sorted(repeated):
            if text not in self._first:
                self._first[text] = self._text.find(text)
            place = self._first[text]
            if place < end and (call := self._calls[bisect_right(self._starts, place) - 1]):
                yield Need(text, place, call)
        old = "\n".join(text for call in step.reply.calls for text in replaced_texts(call.input))
        if lines := _lines(old, REPLACED_LINE_CHARS):
            # No recorded call may have read the file as it stands, so the shortest stands in.
            earlier = filter(None, self._calls[:part])
            reread = min(earlier, key=lambda call: len(str(call.input)), default=None)
            for line in sorted(lines):
                if reread and (place := self._text.rfind(line, 0, end)) >= 0:
                    source = self._calls[bisect_right(self._starts, place) - 1]
                    yield Need(line, place, source or reread)


def _arguments(step: Step) -> list[str]:
    return [text for call in step.reply.calls for text in strings_in(call.input)]


def _lines(text: str, least_chars: int = COPIED_LINE_CHARS) -> set[str]:
    return {line for line in map(str.strip, text.splitlines()) if len(line) >= least_chars}
