"""What is known of a call while it streams, which bounds its cost if it is cut off."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping

from msgspec import structs

from warmfront.shared.records.usage import Tokens
from warmfront.workers.agent.server_costs import with_later_passes
from warmfront.workers.providers.base import Request, TextKind

LINGER_SECONDS = 1.0
"""For how long a provider is taken to write on after we hang up."""
FIRST_TOKENS = 8

OnText = Callable[[str, TextKind], None]


class Abandoned(Exception):
    """Ends the thread of a call that nobody waits for any more."""


class CallMonitor:
    """Watches a call from its thread, and lets the run's thread cut it off."""

    def __init__(
        self,
        on_began: Callable[[], None] | None,
        on_text: OnText | None,
        on_opened: Callable[[Mapping[str, str]], None] | None = None,
    ):
        self._on_opened = on_opened
        self.prompt: Tokens | None = None
        self.surcharge = 0.0
        self.received_chars = 0
        self.server_calls = self.server_results = self.result_chars = 0
        self.started_at = self.heard_at = time.monotonic()
        self._on_began, self._on_text = on_began, on_text
        self._abort: Callable[[], None] | None = None
        self._abandoned = False

    def most_output(self, request: Request, *, was_cut: bool) -> int:
        """Thinking may be billed and never sent, so time counts as well as what was received."""
        seconds = time.monotonic() - self.started_at + LINGER_SECONDS * was_cut
        unseen = math.ceil(seconds * request.model.top_tokens_per_second)
        most = request.max_tokens * (1 + self.server_results)
        return min(most, self.received_chars + unseen + FIRST_TOKENS)

    def most_cost(
        self, request: Request, output: int, *, unseen_calls: int = 0
    ) -> tuple[int, float]:
        """The tokens and dollars of a call whose prompt is known."""
        assert self.prompt
        first, calls = structs.replace(self.prompt, output=output), self.server_calls + unseen_calls
        most = with_later_passes(request, first, calls, self.server_results, self.result_chars)
        return request.model.budget_tokens(most), request.model.bill(most, self.surcharge)

    def received(self, chars: int) -> None:
        self.received_chars += chars
        self.heard_at = time.monotonic()

    def served(self, *, calls: int = 0, result_chars: int = 0) -> None:
        self.server_calls += calls
        self.server_results += result_chars > 0
        self.result_chars += result_chars
        self.heard_at = time.monotonic()

    def abandon(self) -> None:
        self._abandoned = True
        if self._abort:
            self._abort()

    def opened(self, abort: Callable[[], None], headers: Mapping[str, str]) -> None:
        self._abort = abort
        if self._on_opened:
            self._on_opened(headers)
        if self._abandoned:
            raise Abandoned

    def began(self, prompt: Tokens | None, surcharge: float = 0) -> None:
        self.prompt, self.surcharge = prompt or self.prompt, surcharge
        if self._on_began and not self._abandoned:
            self._on_began()

    def text(self, delta: str, kind: TextKind = "text") -> None:
        if self._abandoned:
            raise Abandoned
        if self._on_text:
            self._on_text(delta, kind)
