"""Runs an agent's message hooks in the client, so that what they remove never reaches Redis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from warmfront.orchestrator.client.formats import PlainMessage
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.context import RunContext
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.jobs import Ask
from warmfront.shared.user_code.event_loops import EventLoops
from warmfront.shared.user_code.hooks import screened
from warmfront.shared.user_code.resources import Resources

WITHHELD = "[This message was withheld.]"


class Screener:
    def __init__(self) -> None:
        self._resources, self._loops = Resources(), EventLoops()

    def close(self) -> None:
        self._resources.close()
        self._loops.stop()

    def message(self, agent: Agent, context: Callable[[], RunContext], ask: Ask) -> Ask:
        """Those that have only a name here, and any after them, are left to the worker."""
        hooks = list(takewhile(lambda h: h.function, (h for h in agent.hooks if h.on == "message")))
        if not hooks:
            return ask
        return screened(hooks, self._call, replace(context(), resources=self._resources), ask)[0]

    def history(
        self, agent: Agent, context: Callable[[], RunContext], messages: Sequence[PlainMessage]
    ) -> list[PlainMessage]:
        if lacking := [one.name for one in agent.hooks if one.on == "message" and not one.function]:
            raise InvalidRequest(f"Importing a history needs the function of hook {lacking[0]!r}.")

        def checked(message: PlainMessage) -> PlainMessage:
            ask = self.message(agent, context, Ask(text=message.text))
            if ask.blocked and ask.blocked.details.get("failed"):
                raise InvalidRequest(f"The history was not imported. Hook {ask.blocked.message}")
            return (
                PlainMessage("user", WITHHELD) if ask.blocked else replace(message, text=ask.text)
            )

        return [checked(m) if m.role == "user" and m.text.strip() else m for m in messages]

    def _call(self, function: Callable[[], Any], seconds: float) -> Callable[[], Any]:
        return lambda: self._loops.finish(function(), seconds)
