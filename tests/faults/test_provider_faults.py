"""What the provider does wrong, and what is charged for it."""

import socket
import time

import pytest

from support.scripts import agent
from support.waiting import events_of, wait_until
from warmfront import ProviderError
from warmfront.simulator import Fault

AGENT = agent()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("warmfront.workers.agent.retries.FIRST_BACKOFF_SECONDS", 0.01)


def test_refusals_that_pass_are_tried_again_and_cost_nothing(client, sim):
    sim.queue(Fault.rate_limit(0.1), Fault.server_error(), Fault.overloaded(), "Fine.")
    job = client.run(AGENT, "Go.")

    usage = job.result(30).usage
    assert (usage.calls, usage.usd_estimated, usage.usd) == (1, 0, pytest.approx(sim.usd))
    assert len(events_of(job, "model.request.failed")) == 3


def test_a_broken_stream_is_never_committed_and_is_charged_no_less_than_its_bill(open_client, sim):
    faults = [Fault.mid_stream_error(), Fault.early_close(), Fault.disconnect(), Fault.stall(60)]
    sim.queue(*faults, "Whole.")
    chat = open_client(stall_seconds=2).session(AGENT)

    usage = chat.send("Go.").result(30).usage
    assert [message.text for message in chat.history()] == ["Go.", "Whole."]
    assert usage.calls == len(sim.calls) == 5
    assert usage.usd - usage.usd_estimated == pytest.approx(sim.calls[-1].usd)
    assert usage.usd_estimated > sum(call.usd for call in sim.calls[:-1])


def test_a_long_wait_holds_other_workers_back_and_holds_no_slot(open_client, sim):
    one, other = open_client(concurrency=1), open_client()
    asked = []
    sim.script = lambda request: (
        asked.append((request.model, time.monotonic()))
        or (Fault.rate_limit(4) if len(asked) == 1 else "Fine.")
    )
    limited = one.run(AGENT, "Limited.")
    wait_until(lambda: any(e.type == "run.waiting" for e in one.store.events.read(limited.id)))
    held_back = other.run(AGENT, "Held back.")
    one.run(agent(model="claude-haiku-5-5"), "Another model.").result(30)

    assert limited.result(30).text == held_back.result(30).text == "Fine."
    assert [model for model, _ in asked] == [AGENT.model, "claude-haiku-5-5", *[AGENT.model] * 2]
    assert min(at for _, at in asked[2:]) - asked[0][1] >= 4


@pytest.mark.parametrize(
    ("fault", "cause"), [(Fault.bad_key(), "401"), (Fault.spend_limit(), "(?i)limit")]
)
def test_a_bad_key_or_a_spend_cap_stops_at_once(client, sim, fault, cause):
    sim.queue(fault, "Later.")
    job = client.run(AGENT, "Go.")

    with pytest.raises(ProviderError, match=cause) as raised:
        job.result(30)
    assert (raised.value.failure.kind, client.usage().usd) == ("credentials", 0)
    assert job.resume().result(30).text == "Later."


def test_a_provider_that_is_down_is_given_up_on_and_nothing_is_charged(open_client, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{port}")
        client = open_client(provider_attempts=3)
        with pytest.raises(ProviderError, match=r"connection to Anthropic failed.*3 attempts"):
            client.run(AGENT, "Go.").result(30)
    assert client.usage().usd == 0
