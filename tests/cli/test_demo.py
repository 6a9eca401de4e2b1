import os

import pytest

from warmfront.orchestrator.demo.script import script


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr("warmfront.orchestrator.demo.trial.DECODE_SECONDS", 0)


def test_the_demo_measures_three_runs_and_leaves_the_user_alone(sim, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("WARMFRONT_REDIS_URL", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("WARMFRONT_BUDGET__USD_PER_DAY", "0")
    before = dict(os.environ)
    ran = cli("demo", "--json")
    assert "SIMULATED" in ran.err
    main, unwarmed, uncached = (run["usage"] for run in ran.json["runs"].values())
    assert main["usd"] <= unwarmed["usd"] < uncached["usd"]
    assert uncached["cache_read"] == 0
    for run in ran.json["runs"].values():
        assert len(run["steps"]) == 8
        assert run["usage"]["usd"] == pytest.approx(run["billed_usd"])
    assert (sim.calls, list(tmp_path.iterdir()), dict(os.environ)) == ([], [], before)


def test_live_uses_the_users_provider_once_and_then_serves_the_dashboard(sim, cli, monkeypatch):
    served = []

    def serve(store, **options):
        served.append((store.jobs.count(), options["port"]))

    monkeypatch.setattr("warmfront.orchestrator.dashboard.serve", serve)
    sim.script = script
    ran = cli("demo", "--live", "--dashboard", "--port", "0", "--model", "gemini-3.8-flash")
    assert "A rehearsal on the simulator cost $" in ran.err
    assert sum(call.kind == "reply" for call in sim.calls) == 12
    assert "no warm-up" not in ran.out
    assert max(map(len, ran.out.splitlines())) <= 80
    assert served == [(1, 0)]


def test_live_stays_under_its_budget(sim, cli):
    sim.script = script
    assert cli("demo", "--live", "--budget", "0.1").code == 5
    assert sim.usd <= 0.1
