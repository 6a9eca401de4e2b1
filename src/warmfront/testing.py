"""A pytest fixture for your agents. In `conftest.py`: `pytest_plugins = ["warmfront.testing"]`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from warmfront.orchestrator.client.asynchronous import AsyncClient
from warmfront.orchestrator.client.client import Client
from warmfront.shared.errors import StoreUnavailable
from warmfront.shared.store.clearing import clear
from warmfront.simulator import Fault, Reply, Request, Simulator
from warmfront.workers.agent.cancellation import LeaseLost
from warmfront.workers.context.summaries import SECTIONS, asks_for_summary

__all__ = ["Simulated", "simulated", "simulated_services"]

TICK_SECONDS = 15
SETTLE_SECONDS = 10
_OWN_VARIABLES = ("WARMFRONT_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_")
_SUMMARY = "Nothing of note."


class _Simulator(Simulator):
    """Summaries are answered apart, so that they do not use up a script's replies."""

    summary: str | Callable[[Request], str] = _SUMMARY

    def next_answer(self, request: Request) -> Reply | Fault:
        if not asks_for_summary(request.last_text):
            return super().next_answer(request)
        text = self.summary(request) if callable(self.summary) else self.summary
        return Reply("\n".join([text, *(f"## {name}" for name in SECTIONS if name not in text)]))


class Simulated:
    """A client on a simulated provider. Each test begins with no history, spending or cache."""

    def __init__(self, home: Path) -> None:
        self._home, self._ahead_seconds = home, 0.0
        self.simulator = _Simulator(clock=self._now).start()
        self.client: Client
        self._connect()

    @property
    def async_client(self) -> AsyncClient:
        return AsyncClient.over(self.client)

    def reply(self, *answers: Any) -> None:
        """What the model says next, in order: text, a `ToolCall`, a `Reply` or a `Fault`."""
        self.simulator.queue(*answers)

    def summarise_as(self, summary: str | Callable[[Request], str]) -> None:
        """What the model writes whenever a history is summarised."""
        self.simulator.summary = summary

    def advance(self, seconds: float) -> None:
        """Move the clock of caches, budgets and batches, doing the timed work on the way."""
        while seconds > 0:
            self._ahead_seconds += min(seconds, TICK_SECONDS)
            seconds -= TICK_SECONDS
            self.client.run_due()

    def close(self) -> None:
        self.client.close()
        self.simulator.close()

    def _now(self) -> float:
        return time.time() + self._ahead_seconds

    def _set_environment(self, patch: pytest.MonkeyPatch) -> None:
        """No test reaches the developer's own keys, cluster or history."""
        for name in [name for name in os.environ if name.startswith(_OWN_VARIABLES)]:
            patch.delenv(name)
        ours = {"HOME": str(self._home), "DATABASE_URL": "off", "EMBEDDING_MODEL": "off"}
        settings = {f"WARMFRONT_{name}": value for name, value in ours.items()}
        for name, value in (settings | self.simulator.env()).items():
            patch.setenv(name, value)

    def _connect(self) -> None:
        with pytest.MonkeyPatch.context() as patch:
            self._set_environment(patch)
            self.client = Client(clock=self._now, shutdown_seconds=0.1)

    def _reset(self) -> None:
        try:
            self.client.store.now()
        except StoreUnavailable:  # The test closed it.
            self._connect()
        client = self.client
        for record in client.jobs(status="running", limit=sys.maxsize):
            client.job(record.id).cancel()
        if worker := client._embedded and client._embedded._worker:
            worker.services.heartbeat.interrupt_all(LeaseLost)
            worker.services.heartbeat.wait_until_idle(SETTLE_SECONDS)
            worker.services.resources.close()
        client._submitter.screener.close()
        clear(client.store.db)
        self._ahead_seconds, self.simulator.summary = 0.0, _SUMMARY
        self.simulator.reset()


@pytest.fixture(scope="session")
def simulated_services(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Simulated]:
    """One Redis, worker and simulator for all tests, since starting them takes a second."""
    with closing(Simulated(tmp_path_factory.mktemp("warmfront"))) as services:
        yield services


@pytest.fixture
def simulated(
    simulated_services: Simulated, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Simulated]:
    simulated_services._set_environment(monkeypatch)
    yield simulated_services
    simulated_services._reset()
