"""What every provider's batches have in common: they end over time, expire and can be cancelled."""

import random
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, cast

import msgspec

from warmfront.simulator.core import Call, Core
from warmfront.simulator.request import Json, Provider, Request
from warmfront.simulator.script import Fault, Reply
from warmfront.simulator.serving.api import Api
from warmfront.simulator.serving.errors import ApiError, rejecting_malformed
from warmfront.simulator.serving.server import Exchange

Outcome = Literal["succeeded", "errored", "canceled", "expired"]
Moment = Literal["creating", "created", "polled", "collected"]


class Result(NamedTuple):
    custom_id: str
    outcome: Outcome
    body: msgspec.Raw = msgspec.Raw(b"null")
    """The response or the error, as the live route would have sent it."""
    status: int = 0


@dataclass(frozen=True)
class Route:
    """The live route that answers a batch's requests."""

    provider: Provider
    open_api: Callable[[Core], Api]
    path: str
    headers: Mapping[str, str]
    lifetime_seconds: float


@dataclass(eq=False)
class Batch:
    id: str
    label: str
    size: int
    created: float
    seconds: float
    ends: float
    route: Route = field(repr=False)
    waiting: deque[tuple[str, Json]] = field(repr=False)
    results: list[Result] = field(default_factory=list, repr=False)
    cancelled: float | None = None
    has_ended: bool = False
    is_deleted: bool = False

    def count(self, outcome: Outcome) -> int:
        return sum(result.outcome == outcome for result in self.results)


class Batches:
    """A batch's requests end evenly over `seconds`, in a random order, on a cache of their own."""

    def __init__(self, core: Core, seed: int) -> None:
        self.seconds = 2.0
        self.cancelling_seconds = 0.0
        self.hit_rate = 0.9
        self.error_rate = 0.0
        self.served = True
        """Unset, the routes answer 404, as those of a gateway may."""
        self.gemini_keeps_results = True
        """Whether a cancelled Gemini batch gives what it had done. That is billed either way."""
        self.hook: Callable[[Moment], object] = lambda moment: None
        """Called before an answer is sent. Raise `ConnectionError` to lose that answer."""
        self.all: list[Batch] = []
        self._core, self._chance = core, random.Random(seed)
        self._view = _InBatch(core)
        self._apis: dict[Provider, Api] = {}
        self._lock = threading.RLock()

    def create(self, route: Route, prefix: str, label: str, items: list[tuple[str, Json]]) -> Batch:
        self.hook("creating")
        with self._lock:
            now, name = self._core.clock(), f"{prefix}{self._chance.getrandbits(48):012x}"
            ends = now + min(self.seconds, route.lifetime_seconds)
            waiting = deque(self._chance.sample(items, len(items)))
            batch = Batch(name, label, len(items), now, self.seconds, ends, route, waiting)
            self.all.append(batch)
        self.hook("created")
        return batch

    def listed(self, provider: Provider) -> list[Batch]:
        """Newest first."""
        self.catch_up()
        return [b for b in reversed(self.all) if b.route.provider == provider and not b.is_deleted]

    def page(self, provider: Provider, after: str | None, limit: str) -> tuple[list[Batch], bool]:
        """Those that follow the id `after`, and whether more follow them."""
        batches = self.listed(provider)
        with rejecting_malformed():
            start = [batch.id for batch in batches].index(after) + 1 if after else 0
            end = start + int(limit)
        return batches[start:end], end < len(batches)

    def get(self, provider: Provider, name: str) -> Batch:
        if batch := next((b for b in self.listed(provider) if b.id == name), None):
            return batch
        raise ApiError(404, f"The batch {name} is not found.")

    def cancel(self, batch: Batch) -> None:
        with self._lock:
            if not (batch.has_ended or batch.cancelled):
                batch.cancelled = self._core.clock()
                batch.ends = min(batch.ends, batch.cancelled + self.cancelling_seconds)

    def require_served(self, exchange: Exchange) -> None:
        if not self.served:
            raise ApiError(404, f"The simulator does not serve {exchange.method} {exchange.path}")

    def catch_up(self) -> None:
        """Answers and bills the requests whose time has come."""
        with self._lock:
            now = self._core.clock()
            for batch in (batch for batch in self.all if not batch.has_ended):
                while batch.waiting:
                    share = (len(batch.results) + 1) / batch.size
                    if (at := batch.created + batch.seconds * share) > min(now, batch.ends):
                        break
                    batch.results.append(self._answer(batch.route, *batch.waiting.popleft(), at))
                if now >= batch.ends:
                    left: Outcome = "canceled" if batch.cancelled else "expired"
                    batch.results += [Result(name, left) for name, _ in batch.waiting]
                    batch.waiting.clear()
                    batch.has_ended = True

    def _answer(self, route: Route, name: str, body: Json, at: float) -> Result:
        view, exchange = cast(Core, self._view), _Recorded(route, body)
        self._view.at, self._view.fails = at, self._chance.random() < self.error_rate
        if route.provider not in self._apis:
            self._apis[route.provider] = route.open_api(view)
        finds_cache = self._chance.random() < self.hit_rate
        api = self._apis[route.provider] if finds_cache else route.open_api(view)
        api.serve(exchange)
        outcome: Outcome = "succeeded" if exchange.status == 200 else "errored"
        return Result(name, outcome, exchange.sent, exchange.status)


class _InBatch:
    """The simulator as a request in a batch meets it: at its own time, and at batch prices."""

    implicit_hit_rate = 1.0

    def __init__(self, core: Core) -> None:
        self._core, self.at, self.fails = core, 0.0, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core, name)

    def clock(self) -> float:
        return self.at

    def next_answer(self, request: Request) -> Reply | Fault:
        answer = Fault.server_error() if self.fails else self._core.next_answer(request)
        is_cut = isinstance(answer, Fault) and answer.interrupts(streaming=False)
        return Fault.server_error() if is_cut else answer

    def bill(self, call: Call, *terms: Any) -> None:
        call.tier = "batch"
        self._core.bill(call, *terms)


class _Recorded(Exchange):
    """A request that has no connection."""

    def __init__(self, route: Route, body: Json) -> None:
        self.method, self.path, self.query = "POST", route.path, {}
        self.headers, self._json = dict(route.headers), body
        self.status, self.sent = 0, msgspec.Raw()

    def json(self) -> Json:
        if self._json.get("stream") or self._json.get("max_tokens") == 0:
            raise ApiError(400, "A request in a batch cannot stream, and needs max_tokens.")
        return self._json

    def send(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        self.status, self.sent = status, msgspec.Raw(data)

    def pause(self, seconds: float) -> None:
        pass

    def client_left(self) -> bool:
        return False


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat()
