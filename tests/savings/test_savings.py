"""The estimate of the plain loop is held against a run that really is one."""

import pytest

from support.scripts import OPUS, agent, calls_to, prose, replies
from warmfront import Budget, CachePolicy, ContextPolicy, Tool, ToolPolicy
from warmfront.simulator import ToolCall

PLAIN = {
    "context": ContextPolicy(editing=False),
    "cache": CachePolicy(ttl="5m", keep_alive=False, pad=False),
    "tool_policy": ToolPolicy(defer_above_tokens=None, lean=False),
}


@pytest.fixture
def run(client, sim, clock):
    def run_one(name, answers, *, tokens=10, seconds=1, more_tools=(), **settings):
        def fetch(n):
            clock.advance(seconds)
            return prose(tokens, f"page{n}")

        sim.evict()
        sim.script = replies(*answers)
        tools = [Tool("fetch", "", {}, fetch), *more_tools]
        reader = agent(name=name, tools=tools, budget=Budget.unlimited(), **settings)
        return client.run(reader, "Read.").result().usage

    return run_one


def test_editing_is_credited_and_the_baselines_are_those_of_a_plain_loop(run):
    plain = run("plain", calls_to("fetch", 90), tokens=1500, **PLAIN)
    ours = run("ours", calls_to("fetch", 90), tokens=1500)

    assert plain.usd_plain_cached == pytest.approx(plain.usd, rel=0.001)
    assert plain.usd_plain_uncached == pytest.approx(plain.usd_without_cache)
    assert ours.usd_plain_cached == pytest.approx(plain.usd, rel=0.03)
    assert ours.usd_plain_uncached == pytest.approx(plain.usd_without_cache, rel=0.03)
    assert ours.usd_saved > plain.usd_saved
    assert ours.savings["editing"] == pytest.approx(plain.usd - ours.usd, rel=0.25)
    assert ours.savings["deferral"] == ours.savings["tier"] == ours.savings["model"] == 0


def test_caching_is_credited_net_of_its_pings(run):
    plain = run("plain", calls_to("fetch", 4), tokens=4000, seconds=400, **PLAIN)
    ours = run("ours", calls_to("fetch", 4), tokens=4000, seconds=400)

    assert ours.calls > plain.calls
    assert plain.usd_plain_cached == pytest.approx(plain.usd, rel=0.001)
    assert 0.6 < ours.savings["caching"] / (plain.usd - ours.usd) <= 1.01
    assert ours.savings["editing"] == 0


def test_deferral_is_credited_net_of_discovery(run):
    many = [Tool(f"tool_{n}", prose(150, f"job{n}"), {}, lambda: "") for n in range(120)]
    calls = [ToolCall("tool_77"), *calls_to("fetch", 5)]
    plain = run("plain", calls, more_tools=many, **PLAIN)
    search = ToolCall("discover_tools", {"query": "tool_77, fetch"})
    ours = run("ours", [search, *calls], more_tools=many)

    assert ours.savings["deferral"] == pytest.approx(plain.usd - ours.usd, rel=0.1)
    assert ours.usd_plain_cached == pytest.approx(ours.usd + sum(ours.savings.values()))


def test_a_single_call_is_not_compared_with_a_cache_that_nobody_would_read(client):
    usage = client.run(agent(), prose(5000)).result().usage
    assert usage.usd_plain_cached == pytest.approx(usage.usd, rel=0.001)


def test_padding_is_credited_to_caching(client, sim):
    bot = agent(model=OPUS, instructions=prose(3000))
    for _ in range(14):
        usage = client.run(bot, "Hello.").result().usage
    assert usage.cache_read > 4000
    assert usage.usd_plain_cached == pytest.approx(sim.calls[0].usd, rel=0.02)
    assert usage.savings["caching"] == pytest.approx(sim.calls[0].usd - usage.usd, rel=0.02)
