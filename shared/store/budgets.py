"""Reserving a call's worst case against every cap, and settling it afterwards."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, cast

from msgspec import Struct

from warmfront.shared.catalogue.models import ServiceTier
from warmfront.shared.definitions.budget import TENANT_SEPARATOR, Scope, ScopeKind
from warmfront.shared.errors import Failure
from warmfront.shared.records.events import Event
from warmfront.shared.records.usage import CallKind, Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import Connection, Op, milliseconds, op, pack, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.ledger import LATENCY_BUCKETS, NANO, Payer
from warmfront.shared.store.pace import Demand
from warmfront.shared.store.spending import payer_field


@dataclass(frozen=True)
class Reservation:
    payer: Payer
    scopes: Sequence[Scope]
    model: str
    kind: CallKind
    tokens: int
    usd: float
    id: str
    endpoint: str = ""
    """The account and the model, whose troubles hold the call back."""
    usd_per_output: float = 0
    output: int = 0
    top_rate: int = 0
    """These three bound the output of a call whose worker dies, by the time that passed."""
    demand: Demand | None = None
    """Set, it waits for its turn under the rate limit."""


@dataclass(frozen=True)
class Obstacle:
    """Why nothing was reserved: a lost lease, the provider's back-off, others' reservations,
    spending, a better claim to its slot, a turn that is near, or the line for the rate limit."""

    kind: Literal["lost", "backoff", "held", "spent", "yield", "near", "line"]
    wait_seconds: float = 0
    """Of the line, for how long the provider has refused every call."""
    failure: Failure | None = None
    """Of spending, unless the run is to wait for the window."""


class BudgetUse(Struct, frozen=True):
    """A scope's rolling windows. `caps` and `spent` are keyed by `Budget` field name."""

    scope: ScopeKind
    name: str
    caps: dict[str, float]
    spent: dict[str, float]
    reserved_tokens: int
    reserved_usd: float

    @property
    def shares(self) -> dict[str, float]:
        """How much of each hourly and daily cap is spent. A cap of zero is full."""
        caps = {name: cap for name, cap in self.caps.items() if name in self.spent}
        return {name: self.spent[name] / cap if cap else 1.0 for name, cap in caps.items()}


def fullest_first(uses: Sequence[BudgetUse]) -> list[BudgetUse]:
    """After the deployment's own."""
    return sorted(
        uses,
        key=lambda use: (use.scope != "deployment", -max(use.shares.values(), default=0), use.name),
    )


class Budgets:
    def __init__(self, db: Connection, clock: Callable[[], float] | None) -> None:
        self._db = db
        self._clock = clock
        # A clock that is moved by hand must not move the windows of those who go by the real one.
        self._kind = "clocked-budget" if clock else "budget"
        self._index = key("index", "budgets")

    def reserve(self, wanted: Reservation, token: str | None) -> Obstacle | None:
        """With a token, only while it is the lease on the paying run."""
        return self.obstacle_in(self._db.run(self.reserving(wanted, token))[0], wanted)

    def reserving(self, wanted: Reservation, token: str | None) -> Op:
        """Its result is for `obstacle_in`."""
        payer = wanted.payer
        return op(
            "reserve",
            id=wanted.id,
            token=token,
            run=payer.run,
            job=payer.job,
            step=payer.step,
            session=payer.session,
            model=wanted.model,
            kind=wanted.kind,
            endpoint=wanted.endpoint,
            pace=wanted.demand and vars(wanted.demand),
            output=(wanted.output, wanted.top_rate, wanted.usd_per_output * NANO),
            minute=self._minute(),
            amounts=_amounts(wanted.tokens, wanted.usd),
            scopes=[_for_lua(scope, self._kind) for scope in wanted.scopes],
            payer=payer_field(payer),
            accounts=ledger.accounts(payer, wanted.model, wanted.kind),
        )

    def obstacle_in(self, answer: Any, wanted: Reservation) -> Obstacle | None:
        if not answer:
            return None
        kind = answer[0].decode()
        if kind == "spent" and wanted.scopes[answer[1] - 1].waits and answer[5]:
            # Nobody says when a given clock moves, so it is looked at often.
            return Obstacle(kind, 1 if self._clock else max(1, answer[5] * 60 - self._db.now()))
        if kind == "spent":
            needed = {"tokens": wanted.tokens, "usd": wanted.usd}
            return Obstacle(kind, failure=_exceeded(wanted.scopes, answer, needed))
        return Obstacle(kind, answer[1] / 1000 if answer[1:] else 0)

    def settle(
        self,
        reservation: Reservation,
        tokens: int = 0,
        usage: Usage | None = None,
        reports: Sequence[Event] = (),
        seconds: float | None = None,
        pace: Op | None = None,
        tier: ServiceTier = "standard",
    ) -> Op:
        """With no usage, the reservation is released. Only the first settlement counts."""
        usage, is_live = usage or Usage(), tier == "standard"
        seconds_live = seconds if is_live else None  # Another tier's wait is no model's latency.
        return op(
            "settle",
            id=reservation.id,
            minute=self._minute(),
            amounts=_amounts(tokens, usage.usd),
            counters=ledger.counters(usage.as_overhead(reservation.kind)),
            reports=[pack(report) for report in reports],
            answered=None if seconds is None else reservation.endpoint,
            latency=None if seconds_live is None else bisect_left(LATENCY_BUCKETS, seconds_live),
            tier=None if is_live else tier,
            elapsed_ms=milliseconds(seconds),
            pace=pace and pace[1],
        )

    def exhausted(self, scopes: Sequence[Scope]) -> Failure | None:
        """The cap, if any, that has nothing left."""
        scopes = [scope for scope in scopes if not scope.waits]
        listed = [_for_lua(scope, self._kind) for scope in scopes]
        answer = self._db.one("check_budget", scopes=listed, minute=self._minute())
        return _exceeded(scopes, answer) if answer and answer[0] == b"spent" else None

    @staticmethod
    def tighten(reservation: Reservation, tokens: int, usd: float) -> Op:
        """The provider has counted the prompt, so this is the most if the worker dies."""
        return op("tighten", id=reservation.id, amounts=_amounts(tokens, usd))

    @staticmethod
    def back_off(endpoint: str, seconds: float) -> Op:
        """Hold every worker's calls to this endpoint back."""
        return op("back_off", endpoint=endpoint, wait_ms=milliseconds(max(seconds, 0.001)))

    def record_fault(self, endpoint: str, run: str) -> bool:
        """Whether it is the first since a call succeeded. Faults of several runs make an outage."""
        return bool(self._db.one("record_fault", endpoint=endpoint, run=run))

    def in_use(self, limit: int = 1000) -> list[BudgetUse]:
        """The scopes with spending in the last day, most recent first."""
        names = [name.decode() for name in self._db.command("ZREVRANGE", self._index, 0, limit - 1)]
        minutes = ((self._minute() or 0) if "clocked" in n.split(":")[1] else None for n in names)
        reads = (op("read_budget", key=n, minute=at) for n, at in zip(names, minutes, strict=True))
        rows = self._db.run(*reads)
        return [_use(name, row) for name, row in zip(names, rows, strict=True) if row]

    def forget_idle(self, before: float) -> None:
        self._db.command("ZREMRANGEBYSCORE", self._index, 0, before * 1000)

    def _minute(self) -> int | None:
        return int(self._clock() // 60) if self._clock else None


def _amounts(tokens: int, usd: float) -> dict[str, int]:
    return {"tokens": tokens, "usd": round(usd * NANO)}


def _for_lua(scope: Scope, kind: str) -> dict[str, Any]:
    caps = []
    for name, cap in scope.caps.items():
        unit, _, window = name.split("_")
        caps.append((unit, window, float(round(cap * NANO) if unit == "usd" else cap)))
    if scope.kind in ("run", "job"):
        return {"key": key(scope.kind, scope.name), "caps": caps}
    name = key(kind, f"{scope.kind}:{scope.name}")
    return {"key": name, "caps": caps, "rolling": True, "stated": pack(scope.caps)}


def _use(name: str, row: list[Any]) -> BudgetUse:
    _, _, kind, scope_name = name.split(":", 3)
    hour_tokens, hour_usd, day_tokens, day_usd, held_tokens, held_usd = (
        int(count or 0) for count in row[:6]
    )
    spent = {
        "tokens_per_hour": hour_tokens,
        "tokens_per_day": day_tokens,
        "usd_per_hour": hour_usd / NANO,
        "usd_per_day": day_usd / NANO,
    }
    caps = unpack(row[6], dict[str, float]) if row[6] else {}
    return BudgetUse(cast(ScopeKind, kind), scope_name, caps, spent, held_tokens, held_usd / NANO)


def _exceeded(
    scopes: Sequence[Scope], answer: list[Any], needed: dict[str, float] | None = None
) -> Failure:
    _, number, unit, window, spent, minute = answer
    scope, unit = scopes[number - 1], unit.decode()
    cap = f"{unit}_per_{window.decode()}"
    extra: dict[str, Any] = {}
    used = spent / NANO if unit == "usd" else spent

    def shown(amount: float) -> str:
        return f"${amount:,.4f}" if unit == "usd" else f"{amount:,.0f} tokens"

    if scope.kind == "default":
        agent, _, tenant = scope.name.partition(TENANT_SEPARATOR)
        scope, extra = Scope("agent", agent, scope.caps), {"tenant": tenant or None}
    whose = f"the {scope.kind}" if scope.kind in ("run", "job", "deployment") else scope.kind
    whose += "" if whose.startswith("the ") else f" {scope.name!r}"
    message = f"The {cap} cap of {whose} is {shown(scope.caps[cap])}, with {shown(used)} used"
    message += f", and the next call may need {shown(needed[unit])}. " if needed else ". "
    frees_at = minute * 60.0 if minute else None
    if frees_at:
        moment = datetime.fromtimestamp(frees_at, UTC)
        message += f"Enough frees at {moment:%Y-%m-%d %H:%M} UTC; resume the job then."
    else:
        remedy = "raise WARMFRONT_BUDGET" if scope.kind == "deployment" else "give a larger budget"
        message += f"Waiting will not free enough: {remedy} and resume, or lower max_tokens."
    details = {"scope": scope.kind, "name": scope.name, "cap": cap, "limit": scope.caps[cap]}
    return Failure("budget", message, {**details, **extra, "used": used, "frees_at": frees_at})
