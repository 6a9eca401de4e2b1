"""What the provider has cached, who is writing it, and what is learned about each agent."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmfront.shared.events import Event
from warmfront.shared.habits import PrefixUse, ToolUse, Wait
from warmfront.shared.store.connection import Connection, Op, op, pack, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import Assignment
from warmfront.shared.text import digest
from warmfront.shared.work import Sequel


@dataclass(frozen=True)
class IdleState:
    """A session whose timer is due, with the run that used it last."""

    assignment: Assignment
    job_is_running: bool
    has_open_run: bool
    sequel: Sequel
    warm_until: float
    pings: int


class Warmth:
    def __init__(self, db: Connection) -> None:
        self._db = db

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
        if not answer:
            return None
        run, job, budget, job_is_running, has_open_run, sequel, warm_until, pings = answer
        follows: Any = sequel.decode() if sequel else "nothing"
        assignment = Assignment.unpack(run, job, budget)
        warmth = float(warm_until), int(pings)
        return IdleState(assignment, job_is_running, has_open_run, follows, *warmth)

    @staticmethod
    def begin_wait(session: str, agent: str, since: float) -> Op:
        wait = uuid.uuid4().hex[:12]
        return op("begin_wait", session=session, agent=agent, since=since, wait=wait)

    @staticmethod
    def end_wait(session: str, now: float) -> Op:
        return op("end_wait", session=session, now=now)

    def waits(self, agent: str, now: float) -> list[Wait]:
        name = key("waits", agent)
        found = self._db.patiently(lambda client: client.zrange(name, 0, -1, withscores=True))
        gaps = ((member.partition(b"|")[2], since) for member, since in found)
        return [Wait(float(gap), True) if gap else Wait(now - since, False) for gap, since in gaps]

    @staticmethod
    def record_call(agent: str, prefix: str, now: float, *, read: bool, wrote: bool) -> Op:
        return op("record_call", agent=agent, prefix=prefix, now=now, read=read, wrote=wrote)

    def prefix_use(self, agent: str, prefix: str) -> PrefixUse:
        fields, unread = self._db.commands(
            [("HGETALL", key("prefix", prefix)), ("HGET", key("habits", agent), "unread")]
        )
        return PrefixUse(
            last_used=float(fields[b"used"]) if b"used" in fields else None,
            within_5m=int(fields.get(b"within_5m", 0)),
            within_1h=int(fields.get(b"within_1h", 0)),
            later=int(fields.get(b"later", 0)),
            padding_words=int(fields[b"padding"]) if b"padding" in fields else None,
            unread_writes=int(unread or 0),
        )

    def fix_padding(self, prefix: str, words: int) -> int:
        """The first worker's figure holds, so that all of them build the same bytes."""
        name = key("prefix", prefix)
        steps = [("HSETNX", name, "padding", words), ("HGET", name, "padding")]
        return int(self._db.commands([*steps, ("EXPIRE", name, 86_400)])[1])

    @staticmethod
    def record_prefix(agent: str, session: str, prefix: str, base: str) -> Op:
        """Gives the agent's previous prefix, and how many sessions in a row have had a new one."""
        return op("record_prefix", agent=agent, session=digest(session), prefix=prefix, base=base)

    def tool_use(self, agent: str) -> ToolUse:
        fields = self._db.command("HGETALL", key("tool-use", agent))
        used_in = {f[5:].decode(): int(n) for f, n in fields.items() if f.startswith(b"tool:")}
        packed = fields.get(b"favourites")
        favourites = unpack(packed, frozenset[str]) if packed else frozenset()
        return ToolUse(int(fields.get(b"sessions", 0)), used_in, favourites)

    @staticmethod
    def record_tools(agent: str, first_used: Collection[str]) -> Op:
        return op("record_tool_use", agent=agent, tools=list(first_used))

    @staticmethod
    def record_session(agent: str, favourites: Collection[str]) -> Op:
        packed = pack(sorted(favourites))
        return op("record_tool_use", agent=agent, tools=[], favourites=packed, new_session=True)

    @staticmethod
    def record_break(job: str, event: Event) -> Op:
        return op("record_break", job=job, cause=event.data["cause"], event=pack(event))
