"""What the providers' APIs share: the switches, the script and the bill."""

import random
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from warmfront.simulator.models import Model, Tier, base_name, default_models
from warmfront.simulator.request import Provider, Request
from warmfront.simulator.samples import enforced_schema, sample_of
from warmfront.simulator.script import Answer, Fault, Reply, Script, normalise
from warmfront.simulator.serving.errors import ApiError
from warmfront.simulator.serving.rate_limit import Quota
from warmfront.simulator.tokens import as_text

DEFAULT_REPLY = Reply("This is a simulated reply.")


@dataclass(slots=True)
class Call:
    """One billed call. The counts are tokens, and `at` is when it arrived, by the clock."""

    kind: Literal["reply", "ping", "cache_create"]
    provider: Provider
    model: str
    at: float
    request: Request | None = field(default=None, repr=False)
    uncached: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0
    usd: float = 0.0
    completed: bool = False
    tier: Tier = "standard"
    fees: float = 0.0
    """For server tools. `usd` includes them."""

    @property
    def prompt(self) -> int:
        return self.uncached + self.cache_read + self.cache_write_5m + self.cache_write_1h


class Core:
    def __init__(
        self,
        script: Script | None,
        clock: Callable[[], float],
        prefill_seconds: float,
        decode_seconds: float,
        keep_requests: bool,
    ) -> None:
        self.script = script
        self.clock = clock
        self.prefill_seconds = prefill_seconds
        self.decode_seconds = decode_seconds
        self.keep_requests = keep_requests
        self.models = default_models()
        self.calls: list[Call] = []
        self.rejections: list[str] = []

        self.report_cache_usage = True
        self.quota: Quota | None = None
        self.inference_geo = "global"
        # Where the providers' documents are silent, the default is the dearer reading.
        self.upgrade_live_entries = False
        self.entries_outlive_parents = False
        self.thinking_change_loses_all = True
        self.implicit_hit_rate = 0.85
        self.implicit_ttl_seconds = 300.0
        self.flex_shed_rate = 0.0
        self.flex_discounts = True
        """Unset, a flex request is served and billed as a standard one."""
        self.sheds = 0
        self._shedding = random.Random(0)

        self._queue: deque[Reply | Fault] = deque()
        self._calls_usd = 0.0
        self._lock = threading.Lock()

    def queue(self, *answers: Answer) -> None:
        """Answer the next requests with these, in order, before the script is asked."""
        self._queue.extend([normalise(answer) for answer in answers])

    def next_answer(self, request: Request) -> Reply | Fault:
        try:
            return self._queue.popleft()
        except IndexError:
            script = self.script
        if script:
            return normalise(script(request))
        schema = enforced_schema(request.body)
        return Reply(as_text(sample_of(schema, schema))) if schema else DEFAULT_REPLY

    def find_model(self, name: str) -> Model:
        model = self.models.get(name) or self.models.get(base_name(name))
        if model is None:
            raise ApiError(404, f"model: {name} is not found. Add it to Simulator.models.")
        return model

    def admit_flex(self, shed: ApiError) -> Tier:
        """The tier that a flex request is served at, unless it is shed."""
        if self._shedding.random() < self.flex_shed_rate:
            self.sheds += 1
            raise shed
        return "flex" if self.flex_discounts else "standard"

    def bill(self, call: Call, model: Model, multiplier: float = 1.0) -> None:
        prices = model.prices_for(call.prompt)
        factor = 1.0 if call.tier == "standard" else 0.5
        read_factor = 0.5 if call.tier in model.halves_reads else 1.0
        micro_usd = call.cache_read * prices.cache_read * read_factor + factor * (
            call.uncached * prices.input
            + call.cache_write_5m * prices.cache_write_5m
            + call.cache_write_1h * prices.cache_write_1h
            + call.output * prices.output
        )
        call.usd = micro_usd * multiplier / 1e6 + call.fees
        if not self.keep_requests:
            call.request = None
        with self._lock:
            self.calls.append(call)
            self._calls_usd += call.usd
