import pytest

from support.scripts import agent, calls_to, prose, replies
from warmfront import JobFailed, Tool
from warmfront.simulator import Reply, ToolCall


@pytest.mark.parametrize("stop", ["max_tokens", "pause_turn"])
def test_a_reply_that_stops_short_is_continued(client, sim, stop):
    sim.queue(Reply("One, ", stop_reason=stop), "two.")
    assert client.run(agent(), "Count.").result(30).text == "One, two."
    assert "cut off" in sim.calls[1].request.last_text


def test_a_reply_that_never_ends_fails_and_keeps_its_text(client, sim):
    sim.script = lambda request: prose(50)
    with pytest.raises(JobFailed, match="Raise max_tokens") as failed:
        client.run(agent(max_tokens=10), "Go on.").result(30)
    assert (failed.value.failure.kind, len(sim.calls)) == ("truncated", 4)
    assert failed.value.result.text.startswith("word 0")


def test_half_a_tool_call_never_runs(client, sim):
    ran = []
    write = Tool("write", function=lambda body: ran.append(body))
    sim.script = replies(ToolCall("write", {"body": prose(500)}))
    assert client.run(agent(tools=[write], max_tokens=100), "Write.").result(30).text == "done"
    assert (ran, sim.rejections) == ([], [])


def test_a_refusal_fails_the_turn_and_the_session_goes_on(client, sim):
    sim.queue(Reply("I was about to", stop_reason="refusal"), "Fine.")
    chat = client.session(agent())
    with pytest.raises(JobFailed, match="refused"):
        chat.send("Something bad.").result(30)
    assert chat.send("Something good.").result(30).text == "Fine."
    assert "I was about to" not in sim.calls[-1].request.text
    assert client.usage().usd == pytest.approx(sim.usd)


def test_a_malformed_reply_is_asked_for_again(client, sim):
    sim.queue(Reply("{", stop_reason="schema_enforcement_failed"), "Whole.")
    assert client.run(agent(), "Go.").result(30).text == "Whole."


@pytest.mark.parametrize(
    "reply", [Reply(""), Reply(" \n"), Reply("Stop.", stop_reason="stop_sequence")]
)
def test_any_ending_leaves_a_valid_history(client, sim, reply):
    sim.script = replies(reply, "Again.", "Again.")
    chat = client.session(agent())
    assert chat.send("One.").result(30).text == (reply.text.strip() or "Again.")
    assert (chat.send("Two.").result(30).text, sim.rejections) == ("Again.", [])


def test_max_steps_stops_a_run_that_a_resume_can_continue(client, sim):
    sim.script = replies(*calls_to("work", 4))
    job = client.run(agent(tools=[Tool("work", function=lambda n: n)], max_steps=3), "Go.")
    with pytest.raises(JobFailed, match=r"max_steps \(3\)"):
        job.result(30)
    assert (job.resume().result(30).text, len(sim.calls)) == ("done", 5)


def test_thinking_returns_unchanged(client, sim):
    sim.script = replies(*calls_to("work", 2, thinking="Let me see."))
    client.run(agent(tools=[Tool("work", function=lambda n: n)]), "Go.").result(30)
    assert (sim.calls[-1].request.text.count("Let me see."), sim.rejections) == (2, [])
