"""`session.prompt` gives what the provider was sent, and marks what edits had done to it."""

import pytest

from support.long_chat import long_chat
from support.pipelines import WAIT, bare_agent
from support.scripts import SUMMARY
from warmfront import InvalidRequest, NotFound


def test_every_calls_prompt_is_what_the_provider_received(client, sim):
    chat = long_chat(client, sim)
    calls = [event for event in chat.trace() if event.type == "model.request.completed"]
    history, states = {message.ref: message for message in chat.history()}, set()

    for number, (event, call) in enumerate(zip(calls, sim.calls, strict=True), 1):
        if event.data["kind"] != "step":
            with pytest.raises(NotFound, match="is a summary"):
                chat.prompt(number)
            continue
        prompt, rest = chat.prompt(number), call.request.text
        assert [tool.name for tool in prompt.tools] == call.request.tools
        for text in (*prompt.system, *(message.text for message in prompt.shown)):
            rest = rest[rest.index(text) + len(text) :]
        assert not rest.strip()
        assert sum(m.role == "assistant" for m in prompt.shown) == call.request.step
        listed = [message.ref for message in prompt.messages if message.role != "note"]
        assert listed == list(history)[: len(listed)]
        for message in prompt.messages:
            states.add(message.state)
            assert message.at == (None if message.role == "note" else history[message.ref].at)
            assert (message.call is None) == (message.role in ("user", "note"))
            if message.role == "tool":
                assert (message.tool, message.original) == ("read", history[message.ref].text)
                assert (message.original in call.request.text) == (message.state == "whole")

    assert states == {"whole", "shortened", "hidden", "added"}
    steps = [number for number, event in enumerate(calls, 1) if event.data["kind"] == "step"]
    assert [one.call for one in chat.prompt().messages if one.role == "assistant"] == steps
    assert chat.prompt(-1) == chat.prompt(len(calls))
    summary = next(message for message in chat.prompt().shown if message.note == "summary")
    assert SUMMARY.splitlines()[1] in summary.text and summary.change.layer == "compaction"


def test_a_fork_numbers_its_own_calls_and_a_wrong_number_is_named(client, sim):
    chat = client.session(bare_agent())
    with pytest.raises(NotFound, match="no session"):
        chat.prompt()
    chat.send("One.").result(WAIT)
    fork = chat.fork()
    fork.send("Two.").result(WAIT)

    assert [message.role for message in fork.prompt(1).messages] == ["user", "assistant", "user"]
    assert fork.prompt(1).text.endswith("Two.") and len(fork.prompt().messages) == 4
    for number in (0, 2, -2):
        with pytest.raises(NotFound, match="has made 1"):
            chat.prompt(number)
    with pytest.raises(InvalidRequest, match="by its number"):
        chat.prompt("1")
