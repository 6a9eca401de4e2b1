"""What the provider has cached, who is writing it, and when each session needs a decision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmfront.shared.records.jobs import FollowUp
from warmfront.shared.store.connection import Connection, Op, op
from warmfront.shared.store.history import History
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import Assignment


@dataclass(frozen=True)
class IdleState:
    """A session whose timer is due, with the run that used it last."""

    assignment: Assignment
    job_is_running: bool
    has_open_run: bool
    follow_up: FollowUp
    warm_until: float
    pings: int


class PrefixCache:
    def __init__(self, db: Connection, history: History) -> None:
        self._db, self._history = db, history

    def warm_ttls(self, hashes: Sequence[str], now: float) -> list[float]:
        """The lifetime that each prefix is cached with, or 0."""
        return list(self._db.one("warm_ttls", hashes=hashes, now=now))

    def lead(self, hashes: Sequence[str], token: str, now: float) -> str | None:
        """The leader of the cold ones among these nested prefixes: `token`, unless another is."""
        leader = self._db.one("lead", hashes=hashes, token=token, now=now)
        return leader.decode() if leader else None

    def follow(self, leader: str, seconds: float) -> None:
        self._db.wait_for(key("signal", leader), seconds)

    @staticmethod
    def step_down(hashes: Sequence[str], token: str) -> Op:
        return op("step_down", hashes=hashes, token=token)

    @staticmethod
    def mark_warm(ttl_seconds_by_hash: Mapping[str, float], now: float) -> Op:
        return op("mark_warm", entries=list(ttl_seconds_by_hash.items()), now=now)

    def warm_until(self, session: str) -> float:
        return float(self._db.command("HGET", key("session", session), "warm_until") or 0)

    @staticmethod
    def set_timer(
        session: str, queue: str, warm_until: float, due: float | None, pings: int = 0
    ) -> Op:
        times = {"warm_until": warm_until, "due": due}
        return op("set_timer", session=session, queue=queue, pings=pings, **times)

    def take_timers(self, queue: str, now: float, limit: int) -> list[str]:
        return [s.decode() for s in self._db.one("take_timers", queue=queue, now=now, limit=limit)]

    def idle_state(self, session: str) -> IdleState | None:
        answer = self._db.one("idle_state", session=session)
        if not answer and self._restore_last_turn(session):
            answer = self._db.one("idle_state", session=session)
        if not answer:
            return None
        run, job, budget, job_is_running, has_open_run, follow_up, warm_until, pings = answer
        follows: Any = follow_up.decode() if follow_up else "nothing"
        assignment = Assignment.unpack(run, job, budget)
        warmth = float(warm_until), int(pings)
        return IdleState(assignment, job_is_running, has_open_run, follows, *warmth)

    def _restore_last_turn(self, session: str) -> bool:
        """A chat may move while its cache is still kept warm, and its last turn pays for that."""
        self._history.restore(f"session:{session}")
        [run] = self._db.send([("HGET", key("session", session), "run")])
        if run:
            self._history.restore(f"job:{run.decode().partition('.')[0]}")
        return bool(run)
