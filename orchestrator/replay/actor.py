"""Plays the model and the tools of one transcript.

It says what was recorded, whatever it is shown. But where a step needs something that has left the
prompt, it first pays for a call that fetches it again, so that hiding history is not free.
"""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from warmfront.orchestrator.replay.needs import Need, Needs, names_in
from warmfront.orchestrator.replay.transcript import Transcript
from warmfront.shared.definitions.policies import Compaction
from warmfront.shared.definitions.tools import CALL_TOOL, DISCOVER
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.text import CHARS_PER_TOKEN, inert
from warmfront.simulator import Reply, Request, ToolCall as ScriptedCall
from warmfront.workers.context import summaries

SUMMARY_NAMES = 50


@dataclass
class Tally:
    steps: int = 0
    lookups: int = 0
    searches: int = 0
    refused: int = 0
    """Recorded calls that the loop would not run, so that their results were not played."""


class Actor:
    def __init__(
        self,
        transcript: Transcript,
        needs: Needs,
        compaction: Compaction,
        tally: Tally,
        wait: Callable[[float], None],
        on_step: Callable[[], None],
    ) -> None:
        self._steps, self._needs, self._compaction = transcript.steps, needs, compaction
        self._tally, self._wait, self._on_step = tally, wait, on_step
        self._summary_request = summaries.instructions(compaction)
        self.next = 0
        """The step that is due."""
        self.is_answered = False
        """Whether the turn has had its last step."""
        self._answers: list[tuple[ToolCall, str]] = []
        self._tool_seconds = 0.0
        self._has_looked_up = self._has_searched = self._has_retried = False
        self._described: set[str] = set()
        self._lock = threading.Lock()

    def model(self, request: Request) -> Reply:
        if self._asks_for_summary(request):
            return Reply(self._summary(request))
        if self.is_answered:  # The reply was too long for this model, and the loop asks for more.
            return Reply("Done.")
        if self._answers and not self._has_retried:
            self._has_retried = True  # A tool's guide has to be read first, for one.
            return Reply(tool_calls=self._calls(request))
        self._tally.refused += len(self._answers)
        self._answers, self._has_retried = [], False
        step, needs = self._steps[self.next], self._needs.by_step[self.next]
        if unknown := self._to_discover(request, step.reply.calls):
            self._has_searched, self._tally.searches = True, self._tally.searches + 1
            self._described.update(unknown)
            return Reply(tool_calls=[ScriptedCall(DISCOVER, {"query": ", ".join(unknown)})])
        if not self._has_looked_up and (missing := self._out_of_view(request, needs)):
            self._has_looked_up, self._tally.lookups = True, self._tally.lookups + 1
            self._answers = [(found[0].call, self._needs.excerpt(found)) for found in missing]
            return Reply(tool_calls=self._calls(request))

        self.next, self._tally.steps = self.next + 1, self._tally.steps + 1
        self._has_looked_up = self._has_searched = False
        self._answers = list(zip(step.reply.calls, step.results, strict=True))
        self._tool_seconds += self._steps[self.next].after_seconds if step.results else 0
        self.is_answered = not step.results
        self._on_step()
        return Reply(step.reply.text, self._calls(request), step.reply.thinking)

    def tool(self, name: str, arguments: dict[str, Any]) -> str:
        with self._lock:
            # Time passes while the tool runs, which is when a cache is kept alive.
            seconds, self._tool_seconds = self._tool_seconds, 0
            self._wait(seconds)
            named = [answer for answer in self._answers if answer[0].name == name]
            # The loop may have mended the arguments.
            answer = next((one for one in named if one[0].input == arguments), named[0])
            self._answers.remove(answer)
            return answer[1]

    def _calls(self, request: Request) -> list[ScriptedCall]:
        return [
            ScriptedCall(CALL_TOOL, {"name": call.name, "arguments": call.input})
            if call.name not in request.tools and CALL_TOOL in request.tools
            else ScriptedCall(call.name, call.input)
            for call, _ in self._answers
        ]

    def _to_discover(self, request: Request, calls: list[ToolCall]) -> list[str]:
        if self._has_searched or DISCOVER not in request.tools:
            return []
        return sorted({call.name for call in calls if not self._can_call(request, call)})

    def _can_call(self, request: Request, call: ToolCall) -> bool:
        indirectly = CALL_TOOL in request.tools and call.name in self._described
        return indirectly or call.name in request.tools

    def _out_of_view(self, request: Request, needs: list[Need]) -> list[list[Need]]:
        """Grouped by the call that fetches them."""
        missing: dict[int, list[Need]] = {}
        for need in needs:
            # Inside the arguments of a call, the prompt has it as JSON.
            forms = need.text, json.dumps(need.text, ensure_ascii=False)[1:-1], inert(need.text)
            is_shown = any(form in request.text for form in forms)
            if not is_shown and self._can_call(request, need.call):
                missing.setdefault(id(need.call), []).append(need)
        return list(missing.values())

    def _asks_for_summary(self, request: Request) -> bool:
        if not request.tools:
            return request.system.strip() == self._summary_request.strip()
        return request.last_text == self._summary_request

    def _summary(self, request: Request) -> str:
        """A stand-in of the length that is asked for, with the names that recur most."""
        names = (name for name, _ in Counter(names_in(request.text)).most_common(SUMMARY_NAMES))
        headings = "\n".join(f"## {section}" for section in summaries.SECTIONS)
        chars = summaries.expected_output(self._compaction) * CHARS_PER_TOKEN
        return f"{headings}\n{' '.join(names)[:chars]} ".ljust(chars, ".")
