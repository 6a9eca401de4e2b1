"""One session in one worker's hands, for a run or for timed work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from warmfront.shared.budget import Scope
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.scopes import scopes_of
from warmfront.shared.store.ledger import Payer
from warmfront.shared.store.runs import Assignment
from warmfront.shared.text import well_formed
from warmfront.workers.code import AgentCode
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.view import View
from warmfront.workers.control import Control
from warmfront.workers.journal import Journal
from warmfront.workers.outcomes import MissingCode
from warmfront.workers.providers.base import Request
from warmfront.workers.retries import Retries
from warmfront.workers.runtime import Runtime


@dataclass
class Work:
    runtime: Runtime
    assignment: Assignment
    control: Control
    code: AgentCode = field(default_factory=AgentCode)

    def __post_init__(self) -> None:
        runtime, job = self.runtime, self.assignment.job
        self.store = runtime.store
        self.run = run = self.assignment.run
        try:
            self.agent = runtime.library.agent(run.agent, job.settings.get("/".join(run.code)))
            self.model = runtime.catalogue[self.agent.model]
        except (InvalidRequest, ValidationError) as error:
            raise MissingCode(well_formed(str(error))) from None
        in_pipeline = job.kind == "pipeline"
        self.retries = Retries(self.store, runtime.settings, self.control, in_pipeline=in_pipeline)
        self.journal = Journal(runtime, run, self.control.lease)
        self.payer = Payer(run.job, run.step, run.id, run.session, run.agent_name, job.tenant)
        self.scopes: list[Scope] = scopes_of(
            run, self.agent, job, self.assignment.budget, runtime.settings.budget
        )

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

    def request(self, entries: Sequence[Entry], max_tokens: int, **fields: Any) -> Request:
        """On this session's prefix, with the settings that its cache depends on."""
        return Request(
            self.model,
            self.view.head,
            entries,
            max_tokens,
            self.store.blobs.get,
            system=self.view.system,
            thinking=self.agent.thinking,
            effort=self.agent.effort,
            **fields,
        )
