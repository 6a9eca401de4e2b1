"""What is learned of each agent: its waits, and its use of prefixes and tools."""

from __future__ import annotations

import uuid
from collections.abc import Collection

from warmfront.shared.catalogue.models import Capabilities
from warmfront.shared.records.agent_stats import PrefixUse, ToolUse, Wait
from warmfront.shared.store.connection import Connection, Op, op, pack, unpack
from warmfront.shared.store.keys import PREFIX_USE_SECONDS, key
from warmfront.shared.text import digest


class AgentStats:
    def __init__(self, db: Connection) -> None:
        self._db = db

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
    def record_call(
        agent: str, prefix: str, now: float, model: Capabilities, *, read: bool, wrote: bool
    ) -> Op:
        facts = {"short": model.lifetime("5m"), "long": model.lifetime("1h"), "read": read}
        return op("record_call", agent=agent, prefix=prefix, now=now, wrote=wrote, **facts)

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
        return int(self._db.commands([*steps, ("EXPIRE", name, PREFIX_USE_SECONDS)])[1])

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
