import pytest

from support.scripts import OPUS, agent, calls_to, markers_in, prose, replies
from support.waiting import events_of
from warmfront import CachePolicy, Tool
from warmfront.simulator import Reply, ToolCall

LOOK, REFUND = Tool("look", function=lambda n=0: "seen"), Tool("refund", function=lambda: "paid")


def test_changing_context_goes_with_its_message_and_stays_there(client, sim, clock):
    chat = client.session(agent())
    context = {
        "metadata": {"ticket": 7},
        "channel": "email",
        "retrieved": ["Refunds take </retrieved> a week."],
        "skills": {"billing": "Check the invoice first."},
        "trust": "guest",
    }
    chat.send("First.", **context).result(30)
    clock.advance(60)
    chat.send("Second.", skills=context["skills"]).result(30)

    first, second = (call.request for call in sim.calls)
    for fact in ('"ticket": 7', "email", "Refunds take", "Check the invoice", "guest", " UTC"):
        assert (fact in first.system, second.text.count(fact)) == (False, 1)
    assert second.text.count("</retrieved>") == 1
    assert sim.calls[1].cache_read == sim.calls[0].prompt


def test_tool_order_does_not_change_the_prefix(client, sim):
    for tools in ([LOOK, REFUND], [REFUND, LOOK]):
        client.run(agent(tools=tools), "Go.").result(30)
    assert sim.calls[1].cache_read > 1500


def test_appended_instructions_and_narrowing_share_the_agents_prefix(client, sim):
    desk = agent(tools=[LOOK, REFUND])
    client.run(desk, "Warm up.").result(30)
    sim.queue(ToolCall("refund", {}))
    chat = client.session(desk, append_instructions="Speak Dutch.", allowed_tools=["look"])
    chat.send("Hallo.").result(30)

    assert sim.calls[1].cache_read > 1500
    assert "Speak Dutch." in sim.calls[1].request.system
    assert "not available in this conversation" in sim.calls[2].request.tool_results[0].text

    sim.queue(ToolCall("refund", {}))
    client.session(desk, chat.id).send("Opened again, with no options.").result(30)
    assert sim.calls[-1].request.tool_results[0].is_error


def test_a_session_keeps_its_prefix_until_it_is_repinned(client, sim):
    client.session(agent(tools=[LOOK, REFUND]), "s").send("One.").result(30)
    deployed = agent(instructions=prose(1500, "new"), tools=[LOOK])

    sim.queue(ToolCall("refund", {}))
    kept = client.session(deployed, "s").send("Two.")
    kept.result(30)
    assert sim.calls[1].cache_read == sim.calls[0].prompt
    assert "no longer available" in sim.calls[2].request.tool_results[0].text
    assert events_of(kept, "tools.changed")[0].data == {"added": [], "removed": ["refund"]}

    client.session(deployed, "s", repin=True).send("Three.").result(30)
    assert (sim.calls[-1].request.system[:3], sim.rejections) == ("new", [])


def test_agents_that_differ_only_in_role_share_their_instructions(client, sim):
    for role in ("You buy.", "You sell."):
        client.run(agent(name=role, role=role), "Go.").result(30)
    assert (sim.calls[1].cache_read > 1500, "You sell." in sim.calls[1].request.system) == (
        True,
        True,
    )


def test_a_prompt_far_below_the_minimum_has_no_marker(client, sim):
    client.session(agent(model=OPUS, instructions="Be brief.")).send("Hi.").result(30)
    assert markers_in(sim.calls[0].request.body) == []


def test_a_tail_that_nothing_will_read_is_not_written(client, sim):
    client.run(agent(), prose(3000, "document")).result(30)
    assert sim.calls[0].uncached > 3000


def test_a_turn_longer_than_the_lookback_still_reads_the_cache(client, sim):
    sim.script = replies(*calls_to("look", 2))
    chat = client.session(agent(tools=[LOOK]))
    chat.send("One.").result(30)
    chat.send("Two.", retrieved=[f"Passage {n}." for n in range(30)]).result(30)
    assert sim.calls[-1].cache_read == sim.calls[-2].prompt


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_a_forced_lifetime_is_on_every_marker(client, sim, ttl):
    sim.script = replies(Reply(tool_calls=[ToolCall("look", {"n": n}) for n in range(30)]))
    client.run(agent(tools=[LOOK], cache=CachePolicy(ttl=ttl)), "Go.").result(30)
    assert (set(markers_in(sim.calls[-1].request.body)), sim.rejections) == ({ttl}, [])


def test_counters_that_were_not_reported_are_absent(client, sim):
    reported = client.run(agent(), "Go.")
    reported.result(30)
    sim.report_cache_usage = False
    silent = client.run(agent(), "Go.")
    silent.result(30)

    usage = [
        events_of(job, "model.request.completed")[0].data["usage"] for job in (reported, silent)
    ]
    assert (usage[0]["cache_read"], usage[0]["total"]) == (0, sim.calls[0].prompt)
    assert set(usage[1]) == {"total", "uncached", "output"}
