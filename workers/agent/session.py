"""One session in one worker's hands: who speaks in it, on which model, and its log."""

from __future__ import annotations

from dataclasses import dataclass

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.records.jobs import RunSpec
from warmfront.workers.agent.journal import Journal
from warmfront.workers.context.view import View


@dataclass(frozen=True)
class OpenSession:
    run: RunSpec
    agent: Agent
    model: Model
    journal: Journal

    @property
    def view(self) -> View:
        return self.journal.view

    @property
    def max_tokens(self) -> int:
        return min(self.agent.max_tokens, self.model.max_output)

    @property
    def can_ping(self) -> bool:
        has_budgeted_thinking = isinstance(self.agent.thinking, int)
        return self.agent.cache.keep_alive and self.model.pings and not has_budgeted_thinking
