"""A conversation of many turns with one agent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Unpack

from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.submission import MessageOptions, name_of
from warmfront.shared.errors import SessionClosed
from warmfront.shared.records import session_log
from warmfront.shared.records.events import Event
from warmfront.shared.records.messages import Media, ToolCall, text_of
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.jobs import another_agents, another_tenants


class Session:
    def __init__(
        self,
        id: str,
        store: Store,
        send: Callable[[str, MessageOptions], Job],
        tenant: str | None,
        agent: str | None,
    ) -> None:
        """A handle that names a tenant or an agent reaches only a session of theirs."""
        self.id = id
        self._any_store, self._tenant, self._agent = store, tenant, agent
        self._send = send
        self._is_closed = False  # One with no message yet is not stored.

    @property
    def _store(self) -> Store:
        """Every operation goes through this check."""
        if owner := self._any_store.sessions.owner(self.id):
            if self._tenant not in (None, owner.tenant):
                raise another_tenants(self.id)
            if owner.agent and self._agent not in (None, owner.agent):
                raise another_agents(self.id)
        return self._any_store

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def send(self, text: str, **options: Unpack[MessageOptions]) -> Job:
        """Messages run one at a time, in the order in which they were sent."""
        if self._is_closed:
            raise SessionClosed(f"Session {self.id!r} is closed.")
        if self._tenant and (other := options.get("tenant")) and name_of(other) != self._tenant:
            raise another_tenants(self.id)
        return self._send(text, options)

    def close(self) -> None:
        """Take no more messages, and stop keeping the cache warm. The history stays."""
        self._store.sessions.close(self.id)
        self._is_closed = True

    def delete(self) -> None:
        """Remove the history, the attachments and the jobs, cancelling any that is running."""
        self._store.sessions.delete(self.id)
        self._is_closed = False

    def exists(self) -> bool:
        return self._store.sessions.exists(self.id)

    def job_ids(self) -> list[str]:
        """One for each message, oldest first, for `client.job`."""
        return self._store.sessions.jobs(self.id)

    def history(self) -> list[Message]:
        return list(history(self._store, self.id))

    def trace(self) -> list[Event]:
        """Every call, tool, edit, ping and cache break."""
        return self._store.sessions.trace(self.id)

    def usage(self) -> Usage:
        return ledger.total(self._store.ledger.session(self.id))


@dataclass(frozen=True)
class Message:
    ref: int
    role: Literal["user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a tool's message answers."""
    is_error: bool = False
    attachments: tuple[Media, ...] = ()
    interrupted: bool = False
    """Whether it is a reply that was stopped before it ended."""


def history(store: Store, session: str, start: int = 0) -> Iterator[Message]:
    for ref, event in store.sessions.log(session, start):
        match event:
            case session_log.Asked():
                shared = [store.blobs.get(blob).decode() for blob in event.shared]
                yield Message(
                    ref, "user", "\n\n".join([*shared, event.text]), attachments=event.media
                )
            case session_log.Replied():
                calls = tuple(block for block in event.blocks if isinstance(block, ToolCall))
                yield Message(ref, "assistant", text_of(event.blocks), calls)
            case session_log.Interrupted():
                yield Message(ref, "assistant", event.text, interrupted=True)
            case session_log.ToolEnded():
                text = event.whole or text_of(event.blocks)
                media = tuple(block for block in event.blocks if isinstance(block, Media))
                yield Message(ref, "tool", text, (), event.call_id, event.is_error, media)
