"""SmolLM2-135M-Instruct on llama.cpp: a model and a server that we did not write."""

import os
import subprocess

import httpx2
import pytest

from support.cluster import free_port
from support.programs import require_file
from support.waiting import wait_until
from warmfront import Client

WINDOW = 2048
NOON = 1_799_150_400.0
PRICES = {"input": 1, "output": 4, "cache_read": 0.1}
"""Made up, so that there is something to account for."""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    program = require_file("llama/bin/llama-server")
    weights = require_file("models/SmolLM2-135M-Instruct.gguf")
    port, log = free_port(), tmp_path_factory.mktemp("llama") / "server.log"
    options = f"--host 127.0.0.1 --port {port} --offline --metrics --jinja --temp 0"
    options += f" --ctx-size {WINDOW} --parallel 1 --threads 1"
    options += " --reverse-prompt ."  # The model is too small to stop by itself.
    with log.open("w") as output:
        process = subprocess.Popen(
            [program, "-m", weights, *options.split()], stdout=output, stderr=output
        )

    def is_ready():
        assert process.poll() is None, log.read_text()
        try:
            return http.get("/health").is_success
        except httpx2.TransportError:
            return False

    with process, httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        try:
            wait_until(is_ready)
            yield http
        finally:
            process.kill()


@pytest.fixture(scope="package")
def client(server, tmp_path_factory):
    url, common = str(server.base_url), {"window": WINDOW, "max_output": 48, "prices": PRICES}
    models = {
        "chat-completions": {"provider": "openai-compatible", "base_url": f"{url}/v1", **common},
        "messages": {"provider": "anthropic", **common}
        | {"pings": False, "deferred_tools": False, "small_model": None},
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            if name.startswith(("WARMFRONT_", "ANTHROPIC_")):
                patch.delenv(name)
        patch.setenv("WARMFRONT_EMBEDDING_MODEL", "off")
        patch.setenv("ANTHROPIC_BASE_URL", url)
        patch.setenv("ANTHROPIC_API_KEY", "none")
        # A message tells the time, so a clock that stands still keeps the prompts the same.
        home = tmp_path_factory.mktemp("home")
        opened = Client(home=home, shutdown_seconds=2, models=models, clock=lambda: NOON)
    with opened:
        yield opened
