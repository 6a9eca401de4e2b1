"""`demo` and `chat` on OpenAI, and on a server that WARMFRONT_MODELS names."""

import json

import pytest

from support.servers import GPT, LOCAL, serve_local
from warmfront.orchestrator.demo.script import script


@pytest.fixture(autouse=True)
def local(sim, monkeypatch):
    models = serve_local(sim, window=32_768, prices={"input": 0, "output": 0, "cache_read": 0})
    monkeypatch.setenv("WARMFRONT_MODELS", json.dumps(models))
    for delay in ("PREFILL", "DECODE"):
        monkeypatch.setattr(f"warmfront.orchestrator.demo.trial.{delay}_SECONDS", 0)


@pytest.mark.parametrize("model", [GPT, LOCAL])
def test_the_simulated_demo_reaches_none_of_the_users_servers(sim, cli, model):
    main = cli("demo", "--json", "--model", model).json["runs"]["warmfront"]
    assert main["usage"]["cache_read"] > 0 and sim.calls == []
    assert main["usage"]["usd"] == pytest.approx(main["billed_usd"])


def test_the_live_demo_on_a_free_server_needs_no_key_and_no_cap(sim, cli):
    sim.script = script
    ran = cli("demo", "--live", "--model", LOCAL)
    assert (ran.code, len(sim.calls)) == (0, 12)
    assert sim.url in ran.err and "rehearsal" not in ran.err and "It was free" in ran.out


def test_a_window_too_small_for_the_demo_is_refused(sim, cli, monkeypatch):
    monkeypatch.setenv("WARMFRONT_MODELS", json.dumps(serve_local(sim, window=4096)))
    ran = cli("demo", "--live", "--model", LOCAL)
    assert ran.code and "window of 8,192" in ran.err and sim.calls == []


@pytest.mark.parametrize("options", [[], ["--live"]])
def test_the_demo_fits_a_window_of_8192(sim, cli, monkeypatch, options):
    monkeypatch.setenv("WARMFRONT_MODELS", json.dumps(serve_local(sim, window=8192)))
    sim.script = script
    main = cli("demo", "--json", "--model", LOCAL, *options).json["runs"]["warmfront"]
    assert (main["usage"]["calls"], main["verdict"][:8], sim.rejections) == (12, "Approved", [])


def test_chat(sim, cli, write):
    ran = cli("chat", write("agent.yaml", f"name: helper\nmodel: {LOCAL}\n"), stdin="Hi\nAgain\n")
    assert (ran.code, ran.out.count("This is a simulated reply.")) == (0, 2)
    assert [call.provider for call in sim.calls] == ["openai-compatible"] * 2
