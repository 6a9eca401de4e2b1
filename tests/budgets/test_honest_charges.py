"""What a cut-off call is charged, and whom the default caps stop."""

import time

import pytest

from support.pipelines import bare_agent, failure_of, pipeline
from support.scripts import prose
from support.waiting import wait_until
from warmfront import Budget, BudgetExceeded, JobCancelled, Step
from warmfront.simulator import Fault, Reply


@pytest.mark.parametrize("fault", [Fault.mid_stream_error, Fault.early_close, Fault.disconnect])
def test_a_broken_stream_is_charged_near_its_bill_and_never_below(client, sim, fault):
    sim.queue(fault())
    usage = client.run(bare_agent(instructions=prose(30_000, "desk")), "Hi").result(30).usage
    assert sim.usd <= usage.usd <= 1.15 * sim.usd


def test_a_stopped_reply_keeps_its_text_and_is_not_charged_for_max_tokens(client, sim):
    sim.queue(Reply("word " * 400, decode_seconds=5))
    chat = client.session(bare_agent(max_tokens=64_000))
    job = chat.send("Talk")
    next(event for event in job.events(timeout=30) if event.text)
    job.cancel()
    failure_of(job, JobCancelled)
    wait_until(lambda: job.info().usage.usd)
    assert sim.usd <= job.info().usage.usd < 0.05
    stopped = chat.history()[-1]
    assert stopped.interrupted and stopped.text.startswith("word")
    assert chat.send("Go on").result(30).text and not sim.rejections


def test_a_reader_with_a_fast_clock_does_not_reopen_a_cap(client, monkeypatch):
    bot = bare_agent(max_tokens=100, budget=Budget(tokens_per_hour=3_000))
    client.run(bot, prose(2_000, "a")).result(30)
    with monkeypatch.context() as skewed:
        now = time.time()
        skewed.setattr(time, "time", lambda: now + 7_200)
        client.budgets()
    failure_of(client.run(bot, prose(2_000, "b")), BudgetExceeded)


def test_default_caps_count_each_tenant_apart_and_spare_a_map(client):
    bot = bare_agent()
    for tenant in ("acme", "zenith"):
        client.run(bot, "Hi", tenant=tenant).result(30)
    each = Step("each", agent=bare_agent("reader"), task="{{item}}", map_over="items")
    client.submit(pipeline(each), {"items": ["a"]}).result(30)
    capped = sorted(use.name.split() for use in client.budgets() if "tokens_per_hour" in use.caps)
    assert capped == [["clerk", "for", "acme"], ["clerk", "for", "zenith"]]


def test_a_run_can_wait_for_a_full_window(client, clock):
    bot = bare_agent(max_tokens=100, budget=Budget(tokens_per_hour=3_000, on_full="wait"))
    client.run(bot, prose(2_000, "a")).result(30)
    job = client.run(bot, prose(2_000, "b"))
    waiting = next(event for event in job.events(timeout=30) if event.type == "run.waiting")
    assert waiting.data["reason"] == "budget"
    clock.advance(3_700)
    assert job.result(30).status == "succeeded"
