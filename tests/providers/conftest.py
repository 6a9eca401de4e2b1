import os

import google.auth
import google.auth.credentials
import pytest

from support.servers import serve_local
from warmfront import Client
from warmfront.simulator import Simulator


class _Token(google.auth.credentials.Credentials):
    def refresh(self, request):
        self.token = "simulated"


@pytest.fixture(autouse=True)
def no_cloud_lookups(monkeypatch, clean_environment):
    """Left to themselves, the clouds' libraries ask a metadata server for credentials."""
    monkeypatch.setattr(google.auth, "default", lambda **_: (_Token(), "project"))
    for name in os.environ:
        if name.startswith(("AWS_", "CLOUD_ML_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="package")
def _one_deployment(tmp_path_factory):
    with Simulator() as simulator:
        with pytest.MonkeyPatch.context() as patch:
            for name in os.environ:
                if name.startswith(("WARMFRONT_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_")):
                    patch.delenv(name)
            for name, value in simulator.env().items():
                patch.setenv(name, value)
            home, models = tmp_path_factory.mktemp("home"), serve_local(simulator)
            client = Client(home=home, shutdown_seconds=2, models=models)
        with client:
            yield simulator, client


@pytest.fixture
def deployment(_one_deployment):
    """A simulator and a client that tests share, which spares each the start of a worker."""
    simulator, client = _one_deployment
    simulator.script, simulator.implicit_hit_rate = None, 1.0
    simulator.prefill_seconds = simulator.decode_seconds = 0
    simulator.calls.clear()
    simulator.rejections.clear()
    yield simulator, client
    assert simulator.rejections == []
