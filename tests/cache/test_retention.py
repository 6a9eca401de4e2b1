import threading
import time

import pytest

from support.scripts import (
    OPUS,
    SONNET,
    agent,
    asks_for_summary,
    calls_to,
    markers_in,
    pings_of,
    prose,
    replies,
    steps_of,
)
from support.waiting import events_of, wait_until
from warmfront import Budget, CachePolicy, Compaction, ContextPolicy, Pipeline, Step, Tool
from warmfront.simulator import ToolCall

LONG = prose(20_000, "ask")


def waiting_agent(clock, seconds, **fields):
    return agent(tools=[Tool("build", function=lambda: clock.advance(seconds))], **fields)


def test_a_twenty_minute_tool_call_ends_on_a_warm_cache(client, sim, clock):
    sim.script = replies(ToolCall("build", {}))
    job = client.run(waiting_agent(clock, 1_200), LONG)
    job.result(60)
    first, second = steps_of(sim)

    assert (len(pings_of(sim)), second.cache_read) == (4, first.prompt)
    assert second.request.step == 1
    assert job.report().by_kind["ping"].usd == pytest.approx(sum(p.usd for p in pings_of(sim)))
    assert client.budgets()[0].spent["usd_per_hour"] == pytest.approx(sim.usd)
    clock.advance(3_600)
    assert len(pings_of(sim)) == 4


@pytest.mark.parametrize(("model", "pings"), [(SONNET, 24), (OPUS, 11)])
def test_pings_stop_at_break_even(client, sim, clock, model, pings):
    sim.script = replies(ToolCall("build", {}))
    client.run(waiting_agent(clock, 4 * 3_600, model=model), LONG).result(60)
    assert pings - 1 <= len(pings_of(sim)) <= pings


def test_a_ping_that_a_budget_cannot_cover_is_not_sent(client, sim, clock):
    chat = client.session(agent(max_tokens=100, budget=Budget(usd_per_hour=0.08)))
    chat.send(LONG).result(30)
    clock.advance(600)
    assert not pings_of(sim)


def test_pings_stop_on_close(client, sim, clock):
    chat = client.session(agent())
    chat.send(LONG).result(30)
    clock.advance(280)
    chat.close()
    clock.advance(3_600)
    assert (len(pings_of(sim)), len(chat.history())) == (1, 2)


def test_pings_cover_a_wait_for_approval_and_stop_on_cancel(client, sim, clock):
    sim.script = replies(ToolCall("refund", {}))
    job = client.run(agent(tools=[Tool("refund", function=lambda: "", approval=True)]), LONG)
    wait_until(job.approvals)
    clock.advance(600)
    job.cancel()
    clock.advance(3_600)
    assert len(pings_of(sim)) == 2


def test_a_parent_stays_warm_while_its_children_work(client, sim, clock):
    child = waiting_agent(clock, 900, name="child", instructions="Build.")
    tasks = ToolCall("delegate", {"tasks": [{"agent": "child", "task": "Build it."}]})
    sim.script = replies(tasks, ToolCall("build", {}))
    client.run(agent(delegates=[child]), LONG).result(60)
    assert steps_of(sim)[-1].cache_read == steps_of(sim)[0].prompt


def test_a_prefix_survives_the_gap_until_a_later_wave(client, sim, clock):
    lead = agent(instructions=prose(10_000))
    steps = [
        Step("plan", agent=lead, task="Plan."),
        Step(
            "build",
            agent=waiting_agent(clock, 900, name="b", instructions=""),
            task="Build.",
            needs=["plan"],
        ),
        Step("review", agent=lead, task="Review.", needs=["build"]),
    ]
    sim.script = replies("A plan.", ToolCall("build", {}))
    client.submit(Pipeline(name="p", steps=steps)).result(60)
    assert steps_of(sim)[-1].cache_read > 10_000
    sent = len(pings_of(sim))
    clock.advance(3_600)
    assert sent == len(pings_of(sim)) == 3


def chats(client, clock, desk, count, gap):
    for _ in range(count):
        chat = client.session(desk)
        chat.send(prose(8_000, chat.id)).result(30)
        if gap:
            clock.advance(gap)
            chat.send("I am back.").result(30)
            chat.close()
        clock.advance(3_700)


def test_an_agent_whose_people_never_return_stops_pinging(client, sim, clock):
    chats(client, clock, agent(), 10, None)
    assert 0 < len(pings_of(sim)) < 12
    sim.calls.clear()
    chats(client, clock, agent(), 2, None)
    assert not pings_of(sim)


def test_an_agent_whose_people_return_late_learns_to_wait(client, sim, clock):
    chats(client, clock, agent(), 5, 1_800)
    returns = steps_of(sim)[1::2]
    assert (returns[0].cache_read, returns[-1].cache_read > 8_000) == (0, True)


def test_slow_conversations_get_the_long_lifetime_where_it_beats_pings(client, sim, clock):
    desk = agent(model=OPUS, instructions=prose(20_000))
    for _ in range(2):
        chat = client.session(desk)
        for turn in range(6):
            chat.send(f"Turn {turn}.").result(30)
            clock.advance(2_400)
        chat.close()
        clock.advance(4_000)
    assert markers_in(sim.calls[0].request.body) == ["5m", "5m"]
    assert set(markers_in(sim.calls[-1].request.body)) == {"1h"}
    assert all(call.kind == "reply" and call.cache_read for call in sim.calls[-5:])


def test_a_prefix_used_every_twenty_minutes_gets_an_hour_and_its_tail_does_not(client, sim, clock):
    desk = agent(tools=[Tool("look", function=lambda: "")])
    for _ in range(6):
        client.run(desk, "Go.").result(30)
        clock.advance(1_200)
    assert (markers_in(sim.calls[-1].request.body), sim.calls[-1].cache_read > 1_500) == (
        ["1h", "5m"],
        True,
    )


def test_an_idle_session_is_compacted_while_its_cache_is_cheap_to_read(client, sim, clock):
    sim.script = replies(*calls_to("fetch", 25))
    fetch = Tool("fetch", function=lambda n: prose(1_900, f"page{n}"))
    context = ContextPolicy(min_tokens=48_500, keep_results=2, compaction=Compaction(model=SONNET))
    chat = client.session(
        agent(
            tools=[fetch],
            context=context.model_copy(update={"editing": False}),
            cache=CachePolicy(keep_alive=False),
        )
    )
    chat.send("Go.").result(30)
    patient = context.model_copy(update={"min_tokens": sim.calls[-1].prompt - 1_000})
    sim.script = replies(prose(1_000, "answer"))
    chat = client.session(
        agent(tools=[fetch], context=patient, cache=CachePolicy(keep_alive=False)), chat.id
    )
    chat.send("Well?").result(30)

    clock.advance(600)
    assert asks_for_summary(sim.calls[-1].request) and sim.calls[-1].cache_read > 45_000
    assert [e.data["reason"] for e in events_of(chat, "context.compacted")] == ["idle"]
    chat.send("Back.").result(30)
    assert (sim.calls[-1].prompt < 15_000, sim.rejections) == (True, [])


def test_a_much_used_prefix_just_short_of_the_minimum_is_padded(client, sim):
    desk = agent(model=OPUS, instructions=prose(3_500))
    for n in range(8):
        client.run(desk, f"Question {n}.").result(30)
    assert [call.cache_read > 0 for call in sim.calls] == [False] * 5 + [True] * 3
    assert 4_096 <= sim.calls[-1].cache_read < 4_250
    assert sim.calls[-1].usd < sim.calls[0].usd / 4


def test_a_seldom_used_prefix_is_not_padded(client, sim, clock):
    for _ in range(6):
        client.run(agent(model=OPUS, instructions=prose(3_500)), "Question.").result(30)
        clock.advance(4_000)
    assert "<padding>" not in sim.calls[-1].request.system


def test_a_clock_in_the_instructions_is_named_and_no_longer_written(client, sim, caplog):
    jobs = []
    for minute in range(10, 16):
        jobs.append(client.run(agent(instructions=f"{prose(1_500)}\nIt is 09:{minute}."), "Go."))
        jobs[-1].result(30)
    assert [call.cache_write_5m > 0 for call in sim.calls] == [True] * 3 + [False] * 3
    assert "It is 09:15" in events_of(jobs[-1], "cache.unstable")[0].data["part"]
    assert "line 2" in caplog.text and "09:1" not in caplog.text

    for _ in range(3):
        client.run(agent(), "A stable prefix again.").result(30)
    assert sim.calls[-1].cache_read > 1_500


def test_a_session_whose_writes_are_never_read_stops_paying_for_them(client, sim):
    sim.script = replies(*calls_to("spoil", 20))
    spoil = Tool("spoil", function=lambda n: sim.evict() if n < 9 else None)
    job = client.run(agent(instructions=prose(5_000), tools=[spoil]), "Go.")
    job.result(30)
    assert [call.cache_write_5m > 0 for call in sim.calls[:10]] == [True] * 4 + [False] * 6
    assert "server_eviction" in events_of(job, "cache.unstable")[0].data["part"]
    assert sim.calls[-1].cache_read > 5_000


def test_real_workers_send_a_due_ping_by_themselves_once(cluster, sim):
    cluster.start_workers(2)
    chat = cluster.client().session(agent())
    chat.send(LONG).result(60)
    [(_, due)] = cluster.redis.zrange("wf:timers:warmfront", 0, -1, withscores=True)
    assert due - sim.calls[0].at == pytest.approx(270, abs=5)

    # Rather than wait four and a half minutes, bring the timer forward.
    cluster.redis.zadd("wf:timers:warmfront", {chat.id: time.time()})
    wait_until(lambda: chat.usage().calls == 2)
    threading.Event().wait(2.2)
    assert [ping.cache_read for ping in pings_of(sim)] == [sim.calls[0].prompt]
