"""A conversation of many turns with one agent."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any, Generic, Unpack

from warmfront.orchestrator.client.formats import Format, render_messages
from warmfront.orchestrator.client.history import Message, history, page, plain, turn_of
from warmfront.orchestrator.client.importing import in_order
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.prompts import Prompt, prompt_at
from warmfront.orchestrator.client.submission import MessageOptions, name_of
from warmfront.shared.definitions.agent import Output
from warmfront.shared.errors import InvalidRequest, NotFound, SessionClosed
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import run_id
from warmfront.shared.records.session_log import Asked
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.jobs import another_agents, another_tenants
from warmfront.shared.text import checked_name


class Session(Generic[Output]):
    def __init__(
        self,
        id: str,
        store: Store,
        send: Callable[[str, MessageOptions, bool], Job],
        reopen: Callable[[str], Session[Output]],
        tenant: str | None,
        agent: str | None,
    ) -> None:
        """A handle that names a tenant or an agent reaches only a session of theirs."""
        self.id = id
        self._any_store, self._tenant, self._agent = store, tenant, agent
        self._send, self._reopen = send, reopen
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

    def send(
        self, text: str, *, interrupt: bool = False, **options: Unpack[MessageOptions]
    ) -> Job[Output]:
        """Messages run one at a time, in order. With `interrupt`, earlier ones are stopped."""
        if self._is_closed:
            raise SessionClosed(f"Session {self.id!r} is closed.")
        if self._tenant and (other := options.get("tenant")) and name_of(other) != self._tenant:
            raise another_tenants(self.id)
        return self._send(text, options, interrupt)

    def fork(
        self, id: str | None = None, *, before: Job[Any] | Message | str | None = None
    ) -> Session[Output]:
        """A new session with this history, or with what came before a job's or a message's turn.

        A turn in progress is left out. The fork has this handle's agent and options.
        """
        store = self._store
        name = uuid.uuid4().hex if id is None else checked_name(id, "A session's id")
        if any(facts.owner for facts in store.browser.sessions([self.id])):
            raise InvalidRequest(f"Session {self.id!r} is a task's or a step's. Only a chat forks.")
        cut = None if before is None else self._start_of(before)
        if not store.sessions.fork(self.id, name, cut):
            raise NotFound(f"There is no session {self.id!r} to fork.")
        return self._reopen(name)

    def _start_of(self, turn: Job[Any] | Message | str) -> int:
        store = self._any_store
        if isinstance(turn, Message):
            events = store.sessions.log_backwards(self.id, turn.ref + 1)
        else:
            job = checked_name(getattr(turn, "id", turn), "before")  # type: ignore[arg-type]
            events = turn_of(store, self.id, run_id(job, 0, 0))
        start = next((ref for ref, event in events if isinstance(event, Asked)), None)
        if start is None:
            raise NotFound(f"Session {self.id!r} has no message of {turn!r:.60} in its history.")
        return start

    def idle(self) -> None:
        """Nobody is expected soon, so stop keeping the cache warm. A message undoes this."""
        self._store.sessions.close(self.id, until_next_message=True)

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

    def history(
        self, limit: int | None = None, *, before: int | None = None, after: int | None = None
    ) -> list[Message]:
        """Oldest first. The last `limit`, or as many on one side of a message's `ref`."""
        return page(self._store, self.id, limit, before, after)

    def export(self, format: Format = "anthropic") -> list[dict[str, Any]]:
        """The whole history as that provider's list of messages, with its attachments."""
        store = self._store
        messages = (plain(store, message) for message in history(store, self.id))
        return render_messages(in_order(messages), format)

    def prompt(self, call: int | None = None) -> Prompt:
        """What the model saw at a call, numbered from 1 or back from -1. Unset, as it stands."""
        return prompt_at(self._store, self.id, call)

    def trace(self) -> list[Event]:
        """Every call, tool, edit, ping and cache break."""
        return self._store.sessions.trace(self.id)

    def usage(self) -> Usage:
        return ledger.total(self._store.ledger.session(self.id))
