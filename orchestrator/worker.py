"""The entry point that wires the orchestrator and the workers into one Celery worker."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

from celery.concurrency.thread import TaskPool
from celery.exceptions import WorkerShutdown
from celery.worker import state as worker_state
from celery.worker.consumer import Consumer
from kombu import asynchronous as event_loop

from warmfront.orchestrator.backend import Backend
from warmfront.shared.celery.dispatcher import ADVANCE, RUN, RUN_DUE, RunFailed
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.errors import InvalidRequest, StoreUnavailable
from warmfront.shared.settings import Settings
from warmfront.shared.store.keys import LEASE_SECONDS
from warmfront.workers.agent.cancellation import Control
from warmfront.workers.probes.run import probe_models
from warmfront.workers.runtime.maintenance import Maintenance
from warmfront.workers.runtime.registry import AppCode, CodeSource, JobCode
from warmfront.workers.runtime.services import Services
from warmfront.workers.runtime.threads import POOL
from warmfront.workers.tasks import execute_run

__all__ = ["JobCode", "Worker", "cluster_worker", "probe_models", "serve"]

celery_state: Any = importlib.import_module("celery._state")

START_SECONDS = 30
RECONNECT_SECONDS = 0.5
_starting = threading.Lock()
logger = logging.getLogger("warmfront")


class _Pool(TaskPool):
    """Celery looks tasks up in the thread's current app, and a process may hold several apps."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.executor = ThreadPoolExecutor(self.limit, "warmfront-task", options["app"].set_current)


class _Consumer(Consumer):
    """Celery's own pauses grow to 30 s, for which a worker would idle after Redis is back."""

    leaving = False

    def ensure_connected(self, conn: Any) -> Any:
        pauses = {"interval_start": RECONNECT_SECONDS, "interval_step": 0}
        return conn.ensure_connection(self.leave_if_asked, max_retries=None, **pauses)

    def leave_if_asked(self, *trouble: object) -> None:
        if self.leaving:
            self.leaving = False  # The event loop runs what is pending while it closes.
            raise WorkerShutdown(0)

    def take_no_more(self, queue: str) -> None:
        # With Redis away there is no consumer to cancel, and the next attempt to connect leaves.
        with contextlib.suppress(Exception):
            self.cancel_task_queue(queue)


class Worker:
    """Celery's thread pool, on a thread of this process. Embedded and clustered, it is the same."""

    def __init__(
        self,
        backend: Backend,
        code: CodeSource,
        servers: Sequence[McpServer],
        environment: Mapping[str, str],
    ) -> None:
        self.backend = backend
        self.services = Services(
            backend.store,
            backend.settings,
            backend.queue,
            # What format 1 stored has only its queue for an owner.
            list({backend.owner, backend.settings.queue}),
            code,
            servers,
            environment,
            backend.clock,
        )
        self.services.heartbeat.deliveries = self._deliveries
        backend.waves.evaluate = self.services.functions.evaluate
        self.maintenance = Maintenance(self.services)
        self._register_tasks()
        self._ready = threading.Event()
        self._controller: Any = None
        self._thread = threading.Thread(target=self._consume, name="warmfront-celery", daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_ready(self) -> bool:
        """Whether it is in touch with Redis, and takes work."""
        in_touch = time.monotonic() - self.maintenance.renewed_at < LEASE_SECONDS
        return self.is_alive and in_touch and not self.services.draining.is_set()

    def start(self, *chores: Callable[[], None]) -> None:
        """The chores are repeated in the background, several times a second."""
        settings = self.backend.settings
        POOL.enter()
        self.maintenance.start(*chores)
        # Celery keeps its event loop and this flag in globals, and a process may hold other apps.
        with _starting:
            others_loop, blocks = event_loop.get_event_loop(), celery_state.task_join_will_block()
            event_loop.set_event_loop(None)
            self._controller = self.backend.app.WorkController(
                hostname=f"warmfront@{self.services.heartbeat.name}",
                pool=_Pool,
                consumer_cls=_Consumer,
                concurrency=settings.concurrency,
                queues=[self.backend.queue],
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=settings.redis_url is None,
                ready_callback=lambda consumer: self._ready.set(),
            )
            self._thread.start()
            started = self._ready.wait(START_SECONDS)
            event_loop.set_event_loop(others_loop)
            celery_state._set_task_join_will_block(blocks)
        if not started:
            raise StoreUnavailable(
                f"The worker could not start on {self.backend.store.db.address}."
            )

    def stop(self, *, at_once: bool = False) -> None:
        """Take no more work, hand the runs over, and leave."""
        controller, queue = self._controller, self.backend.queue
        if self.is_alive:
            controller.consumer.leaving = True
            controller.hub.call_soon(controller.consumer.take_no_more, queue)
        try:
            self.maintenance.drain(0 if at_once else self.backend.settings.shutdown_seconds)
        finally:
            self._shut_down()

    def _shut_down(self) -> None:
        if self.is_alive:
            self._controller.hub.call_soon(self._controller.consumer.leave_if_asked)
            self._thread.join(3)
        if self._controller and not self.is_alive:
            self._controller.hub.close()  # Celery's shutdown opens its poller once more.
        self.maintenance.stop()
        self.services.close()
        with contextlib.suppress(StoreUnavailable):
            self.backend.store.workers.retire(self.backend.queue, self.services.heartbeat.name)
        POOL.leave()

    def _consume(self) -> None:
        self.backend.app.set_current()
        self._controller.start()

    def _register_tasks(self) -> None:
        backend = self.backend

        def run(run_id: str, in_chord: bool = False) -> dict[str, Any]:
            result = execute_run(self.services, run_id, in_chord=in_chord)
            if "kind" in result:
                raise RunFailed("{kind}: {tokens:,} tokens, ${usd:.4f}".format_map(result))
            return result

        def advance(job: str) -> dict[str, Any]:
            # If Redis is away for too long, the sweep asks again.
            locked = self.services.heartbeat.holding(Control(advancing=job))
            with contextlib.suppress(StoreUnavailable), locked:
                backend.waves.advance(job)
            return {"job": job}

        def run_due(done: str) -> None:
            self.maintenance.run_due()
            backend.store.workers.signal(done)

        tasks: dict[str, Callable[..., Any]] = {RUN: run, ADVANCE: advance, RUN_DUE: run_due}
        for name, function in tasks.items():
            backend.app.task(name=name, shared=False, lazy=False, throws=(RunFailed,))(function)

    def _deliveries(self) -> list[str]:
        """The messages that this worker holds, which the broker must not hand to another."""
        requests = list(worker_state.requests.values())
        return [r.message.delivery_tag for r in requests if r.app is self.backend.app]


def cluster_worker(settings: Settings, modules: Sequence[ModuleType]) -> Worker:
    url = settings.cluster_url
    if url is None:
        raise InvalidRequest("Set WARMFRONT_REDIS_URL to the Redis that the clients use.")
    backend = Backend(
        settings, url, settings.queue, patience_seconds=settings.redis_patience_seconds
    )
    backend.store.db.waits_for_memory = True
    for risk in backend.store.db.risks():
        logger.warning("%s", risk)
    code = AppCode(modules)
    return Worker(backend, code, code.mcp_servers, os.environ)


def serve(worker: Worker) -> None:
    """Run until SIGTERM or SIGINT."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    worker.services.preload()
    worker.start()
    while worker.is_alive and not stopping.wait(0.5):
        pass
    worker.services.draining.set()
    logger.info("Handing work over, within %g s", worker.backend.settings.shutdown_seconds)
    worker.stop()
    worker.backend.close()
    if not stopping.is_set():
        raise StoreUnavailable("The worker stopped taking tasks. Its log says why.")
