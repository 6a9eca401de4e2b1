"""Makes the `RunContext` that a run's tools and hooks are given."""

from __future__ import annotations

import json
from dataclasses import dataclass

from warmfront.shared.definitions.context import RunContext, call_id
from warmfront.shared.store.blobs import Blobs
from warmfront.shared.store.runs import Assignment
from warmfront.shared.user_code.resources import Resources


@dataclass(frozen=True)
class Contexts:
    assignment: Assignment
    blobs: Blobs
    resources: Resources

    def for_call(self, *call: str) -> RunContext:
        """`call` tells it from the run's other calls. Each gets its own copy of the deps."""
        run, job = self.assignment.run, self.assignment.job
        return RunContext(
            deps=json.loads(self.blobs.get(job.deps)) if job.deps else {},
            tenant=job.tenant,
            session_id=job.session or run.session,
            job_id=job.id,
            call_id=call_id(run.id, *call),
            agent=run.agent_name,
            resources=self.resources,
        )
