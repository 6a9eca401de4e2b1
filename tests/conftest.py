import logging
import os

import pytest
from hypothesis import settings

from support.clock import FakeClock
from support.cluster import Cluster
from warmfront import Client
from warmfront.simulator import Simulator

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test sees the developer's keys, settings or history."""
    for name in os.environ:
        if name.startswith(("WARMFRONT_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("WARMFRONT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("WARMFRONT_EMBEDDING_MODEL", "off")
    monkeypatch.setenv("WARMFRONT_UPGRADE_PATIENCE_SECONDS", "0")
    monkeypatch.setenv("WARMFRONT_SHUTDOWN_SECONDS", "2")
    logging.getLogger("warmfront").setLevel(logging.NOTSET)  # A command may have set it.


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def sim(request, monkeypatch, clean_environment):
    """The simulator, on the fake clock if the test uses one, with the SDKs pointed at it."""
    timed = {"clock": request.getfixturevalue("clock")} if "clock" in request.fixturenames else {}
    with Simulator(**timed) as simulator:
        for name, value in simulator.env().items():
            monkeypatch.setenv(name, value)
        yield simulator


@pytest.fixture
def open_client(request, sim):
    """Opens embedded clients with the given settings, and closes them afterwards."""
    clients = []

    def open_one(**options):
        clock = request.getfixturevalue("clock") if "clock" in request.fixturenames else None
        clients.append(Client(clock=clock, **options))
        if clock:
            clock.on_tick = clients[-1].run_due
        return clients[-1]

    yield open_one
    for client in reversed(clients):
        client.close()


@pytest.fixture
def client(open_client):
    return open_client()


@pytest.fixture
def cluster(sim, tmp_path):
    running = Cluster(tmp_path, sim.env())
    yield running
    running.close()
