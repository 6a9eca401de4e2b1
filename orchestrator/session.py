"""A conversation of many turns with one agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from warmfront.orchestrator.history import Message, history
from warmfront.orchestrator.job import Job
from warmfront.orchestrator.requests import MessageOptions, name_of
from warmfront.shared.errors import SessionClosed
from warmfront.shared.events import Event
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.jobs import another_agents, another_tenants
from warmfront.shared.usage import Usage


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
        if party := self._any_store.sessions.party(self.id):
            if self._tenant not in (None, party.tenant):
                raise another_tenants(self.id)
            if party.agent and self._agent not in (None, party.agent):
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
