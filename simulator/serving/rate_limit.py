"""An account's rate limit: token buckets for each model, and the headers that report them."""

import math
import threading
import time
from dataclasses import dataclass, field

_HEADERS = {
    "anthropic": {
        "requests": "anthropic-ratelimit-requests-{}",
        "input_tokens": "anthropic-ratelimit-input-tokens-{}",
        "output_tokens": "anthropic-ratelimit-output-tokens-{}",
    },
    "openai": {"requests": "x-ratelimit-{}-requests", "tokens": "x-ratelimit-{}-tokens"},
}


@dataclass
class Quota:
    """Limits for a minute, on real time. A bucket holds `burst_seconds` of its limit.

    Tokens are taken once they are known, so a bucket can be in debt. Gemini sends no headers.
    """

    requests: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    tokens: float | None = None
    burst_seconds: float = 60
    headers: bool = True
    refused: int = 0
    """How many requests it has refused."""
    _levels: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def admit(self, model: str) -> int:
        """0, or else the whole seconds until a request would be taken."""
        with self._lock:
            lacks = [(1 - self._take(model, unit, 0)) / n for unit, n in self._limits.items()]
            seconds = max(0, math.ceil(max(lacks, default=0) * 60))
            if seconds:
                self.refused += 1
            elif self.requests:
                self._take(model, "requests", 1)
            return seconds

    def charge(self, provider: str, model: str, input: int, output: int) -> dict[str, str]:
        """Returns the response's headers."""
        used = {"input_tokens": input, "output_tokens": output, "tokens": input + output}
        names, headers = _HEADERS.get(provider, {}) if self.headers else {}, {}
        with self._lock:
            for unit, limit in self._limits.items():
                left = self._take(model, unit, used.get(unit, 0))
                if unit in names:
                    headers[names[unit].format("limit")] = str(int(limit))
                    headers[names[unit].format("remaining")] = str(max(0, int(left)))
        return headers

    @property
    def _limits(self) -> dict[str, float]:
        units = ("requests", "input_tokens", "output_tokens", "tokens")
        return {unit: limit for unit in units if (limit := getattr(self, unit))}

    def _take(self, model: str, unit: str, amount: float) -> float:
        rate, now = self._limits[unit] / 60, time.monotonic()
        size = max(1, rate * self.burst_seconds)
        level, at = self._levels.get((model, unit), (size, now))
        level = min(size, level + (now - at) * rate) - amount
        self._levels[model, unit] = level, now
        return level
