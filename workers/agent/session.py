"""One session in one worker's hands: who speaks in it, on which model, and its log."""

from __future__ import annotations

from dataclasses import dataclass

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.server_tools import ServerTool
from warmfront.shared.records.jobs import RunSpec
from warmfront.workers.agent.journal import Journal
from warmfront.workers.context.view import View


@dataclass
class OpenSession:
    run: RunSpec
    agent: Agent
    model: Model
    """Only a fallback changes it, between two steps."""
    journal: Journal
    own_model: Model
    """The one that the agent's definition names, and that its settings were written for."""
    usual_model: Model | None = None
    """The agent's, where a cheaper model answers in its place."""

    @property
    def view(self) -> View:
        return self.journal.view

    @property
    def max_tokens(self) -> int:
        return min(self.agent.max_tokens, self.model.max_output)

    @property
    def server_tools(self) -> list[ServerTool]:
        """Those of the agent's that this session may use."""
        allowed = self.view.pinned.allowed_tools if self.view.pinned else None
        return [t for t in self.agent.server_tools if allowed is None or t.name in allowed]

    @property
    def can_ping(self) -> bool:
        # A ping must repeat the last request's settings, and is refused with these.
        is_refused = isinstance(self.agent.thinking, int) or self.agent.settings.forces_tool
        return self.agent.cache.keep_alive and self.model.pings and not is_refused
