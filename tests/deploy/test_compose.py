import json
import os
import shutil

import pytest

from support.containers import Containers
from support.desk_app import analyst
from support.programs import require
from support.services import ROOT, is_running, output_of, refusal_of
from support.waiting import wait_until
from warmfront import Client

PORTS = {"redis": 6379, "worker": 9464, "flower": 5555, "dashboard": 8484, "simulator": 8700}
PORTS["postgres"] = 5432


@pytest.fixture
def compose(tmp_path, monkeypatch):
    """The command, in a copy of the folder that has no passwords yet."""
    local = shutil.ignore_patterns(".env", "worker.env")
    shutil.copytree(ROOT / "compose", tmp_path / "compose", ignore=local)
    monkeypatch.chdir(tmp_path)
    return [require("docker-compose"), "-f", "compose/compose.yaml"]


def make_passwords():
    output_of(require("make"), "-f", ROOT / "Makefile", "compose/.env")


def configured(*command):
    return json.loads(output_of(*command, "config", "--format=json"))["services"]


def test_it_needs_passwords_and_publishes_on_loopback_only(compose, monkeypatch):
    assert "make compose/.env" in refusal_of(*compose, "config")
    make_passwords()
    assert os.stat("compose/.env").st_mode & 0o077 == 0
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-key")

    defined = configured(*compose)

    assert set(defined) == set(PORTS) - {"simulator"}
    assert {port["host_ip"] for s in defined.values() for port in s.get("ports", [])} == {
        "127.0.0.1"
    }
    assert "ports" not in defined["worker"]
    assert [name for name, service in defined.items() if "the-key" in str(service)] == ["worker"]
    assert defined["worker"]["environment"]["ANTHROPIC_BASE_URL"] is None


@pytest.mark.timeout(240)
def test_a_job_runs_with_no_key_through_the_simulator_profile(request, compose, services):
    require("redis-server"), require("redis-cli")
    make_passwords()
    (services.folder.parent / "compose/worker.env").write_text(
        "WARMFRONT_APP=support.desk_app\nWARMFRONT_ARCHIVE_AFTER_SECONDS=0.5\n"
    )
    defined = configured(*compose, "--env-file=compose/.env", "--env-file=compose/simulator.env")
    containers = Containers(services, PORTS)
    # Compose leaves Redis on its default port, which here may be another Redis's.
    defined["redis"]["command"] += ["--bind", "0.0.0.0", "--port", "6379"]
    defined["redis"]["healthcheck"]["test"][2:2] = ["-p", "6379"]

    def up(*names):
        checks = []
        for name in names:
            service, entrypoint = defined[name], [] if name == "redis" else ["warmfront"]
            env = {key: value for key, value in service.get("environment", {}).items() if value}
            process = containers.start(entrypoint + service["command"], env)
            checks.append((process, service["healthcheck"]["test"][1:], env))
        for check in checks:
            wait_until(lambda c=check: is_running(c[0]) and containers.succeeds(*c[1:]), 90, 0.5)

    up("redis")
    request.addfinalizer(containers.start_postgres(defined["postgres"]["environment"]).close)
    assert containers.succeeds(defined["postgres"]["healthcheck"]["test"][1:], {})
    up("simulator", "worker", "flower", "dashboard")

    env = defined["worker"]["environment"]
    settings = {}
    for store in ("redis", "database"):
        settings[f"{store}_url"] = containers.local(env[f"WARMFRONT_{store.upper()}_URL"])
        settings[f"{store}_password"] = env[f"WARMFRONT_{store.upper()}_PASSWORD"]
    with Client(**settings) as client:
        job = client.run(analyst, "Hello")
        wait_until(lambda: not client.store.db.client.keys("wf:job:*"), 60)
        assert job.result(0).text == "This is a simulated reply."
