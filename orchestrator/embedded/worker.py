"""The worker that a client runs in its own process, for its own jobs."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.pipeline.plan import cast_of
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.definitions.pipeline import AnyStep, Pipeline
from warmfront.shared.errors import ArchiveUnavailable, InvalidRequest, StoreUnavailable
from warmfront.shared.store.mover import Policy

if TYPE_CHECKING:
    from warmfront.orchestrator.worker import Worker

FIRST_PRUNE = 256
LAST_MOVE_SECONDS = 5


class Embedded:
    """The worker starts with the first job, so a client that only reads pays nothing for it."""

    def __init__(self, backend: Backend, servers: Sequence[McpServer]) -> None:
        self._backend, self._servers = backend, servers
        self._environment = dict(os.environ)
        self._casts: dict[str, Sequence[Agent]] = {}
        self._steps: dict[str, dict[str, AnyStep]] = {}
        self._to_adopt: set[str] = set()
        self._pid = os.getpid()
        self._prune_at = FIRST_PRUNE
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        self._started: Future[None] | None = None

    def take(self, job: str, definition: Agent | Pipeline | None) -> None:
        """Be ready to run this job, with the definition's functions."""
        if os.getpid() != self._pid:
            raise InvalidRequest("A forked process needs an embedded client of its own.")
        cast = cast_of(definition) if definition else None
        for agent in cast or ():
            for member in agent.team:
                self._check(member)
        with self._lock:
            if len(self._casts) >= self._prune_at:
                with contextlib.suppress(ArchiveUnavailable):
                    self._prune()
            if cast is not None:
                self._casts[job] = cast
            if isinstance(definition, Pipeline):
                self._steps[job] = {step.name: step for step in definition.all_steps}
            if self._started is None:
                # On a thread, where Ctrl-C cannot leave it half done.
                starter = ThreadPoolExecutor(1)
                self._started = starter.submit(self._start)
                starter.shutdown(wait=False)
        self._started.result()

    def _start(self) -> None:
        from warmfront.orchestrator.worker import JobCode, Worker

        self._worker = Worker(
            self._backend, JobCode(self._casts, self._steps), self._servers, self._environment
        )
        self._worker.start(self._adopt_what_is_free)

    def offer(self, job: str, cast: Sequence[Agent]) -> None:
        """Functions for a job of another client's, in case it has to be adopted."""
        with self._lock:
            self._casts.setdefault(job, cast)

    def adopt(self, job: str) -> None:
        """Run another client's job here, as soon as that client's worker is gone."""
        if not self._backend.store.jobs.adopt(job, self._backend.queue):
            self._to_adopt.add(job)

    def run_due(self) -> None:
        if self._worker:
            self._worker.maintenance.run_due()
        else:
            self._archive(math.inf)

    def close(self) -> None:
        # A forked child runs the parent's exit hooks.
        if self._started is None or os.getpid() != self._pid:
            return
        wait([self._started])
        if self._worker:
            ending = sys.exception() or getattr(sys, "last_value", None)
            self._worker.stop(at_once=isinstance(ending, KeyboardInterrupt))
            # Whatever a script leaves in Redis, the next one has to load.
            if not isinstance(ending, KeyboardInterrupt):
                with contextlib.suppress(StoreUnavailable):
                    self._archive(LAST_MOVE_SECONDS)

    def _archive(self, seconds: float) -> None:
        store, deadline = self._backend.store, time.monotonic() + seconds
        if store.archive:
            policy = Policy.of(self._backend.settings)
            store.mover.move_due(policy, lambda: time.monotonic() > deadline)

    def _adopt_what_is_free(self) -> None:
        jobs, queue = self._backend.store.jobs, self._backend.queue
        self._to_adopt -= {job for job in self._to_adopt.copy() if jobs.adopt(job, queue)}

    def _check(self, agent: Agent) -> None:
        self._backend.waves.catalogue.capabilities(agent.model)
        for needed in agent.code:
            if needed.function is None:
                raise InvalidRequest(f"{needed.name!r} of agent {agent.name!r} has no function.")

    def _prune(self) -> None:
        """Closures go with their jobs, unless the job could be resumed."""
        # The newest may not have been stored yet.
        older = list(self._casts)[: -FIRST_PRUNE // 2]
        records = self._backend.store.jobs.records(older)
        needed = {record.spec.id for record in records if record.status != "succeeded"}
        for job in set(older) - needed:
            del self._casts[job]
            self._steps.pop(job, None)
        self._prune_at = FIRST_PRUNE + 2 * len(needed)
