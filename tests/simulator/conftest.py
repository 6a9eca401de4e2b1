import ssl

import anthropic
import pytest
from google import genai

from warmfront.simulator import Simulator


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sim(clock):
    with Simulator(clock=clock) as simulator:
        yield simulator


@pytest.fixture(scope="session")
def tls():
    """Loading the CA bundle for each client would take longer than the tests do."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@pytest.fixture
def claude(sim, tls):
    http = anthropic.DefaultHttpxClient(verify=tls, trust_env=False)
    with anthropic.Anthropic(
        base_url=sim.url, api_key="test", max_retries=0, http_client=http
    ) as client:
        yield client


@pytest.fixture
def make_gemini(sim, tls):
    clients = []

    def make(api_version="v1beta", **arguments):
        options = {
            "base_url": sim.url,
            "api_version": api_version,
            "client_args": {"verify": tls, "trust_env": False},
            "async_client_args": {"verify": tls, "ssl": tls, "trust_env": False},
        }
        clients.append(genai.Client(http_options=options, **(arguments or {"api_key": "test"})))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def gemini(make_gemini):
    return make_gemini()
