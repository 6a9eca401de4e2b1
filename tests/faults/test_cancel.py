"""A cancel or a deadline reaches a run wherever it is, and the session goes on."""

import threading
import time

import pytest

from support.scripts import agent
from support.waiting import events_of, wait_until
from warmfront import DeadlineExceeded, JobCancelled, Tool
from warmfront.simulator import Fault, Reply, ToolCall

PLACES = {
    "before the response": (Reply("Late.", prefill_seconds=100), "run.started"),
    "in mid-stream": (Reply("Word. " * 100, decode_seconds=8), "text.delta"),
    "in a stalled stream": (Fault.stall(100), "run.started"),
    "in a tool": (ToolCall("hang"), "tool.started"),
}


@pytest.fixture
def chat(open_client):
    """On a worker with one slot, so the next message shows that the slot was given up."""
    release = threading.Event()
    client = open_client(concurrency=1)
    session = client.session(agent(tools=[Tool("hang", function=release.wait)]))
    session.send("Hello.").result(30)
    yield session
    release.set()


def hold(sim, answer):
    arrived = threading.Event()
    sim.script = lambda request: "Next." if arrived.is_set() else arrived.set() or answer
    return arrived


@pytest.mark.parametrize("place", PLACES)
def test_cancel(chat, sim, place):
    answer, sign = PLACES[place]
    arrived, job = hold(sim, answer), chat.send("Go.")
    following = chat.send("And then?")
    assert arrived.wait(30)
    next(event for event in job.events() if event.type == sign)

    assert job.cancel()
    with pytest.raises(JobCancelled):
        job.result(0)
    assert following.result(10).text == "Next."
    started, cancelled = events_of(following, "run.started"), events_of(job, "job.cancelled")
    assert started[0].at - cancelled[0].at < 2
    assert not sim.rejections
    read = "".join(event.text for event in job.events())
    assert [message.text for message in chat.history() if message.interrupted] == [read] * bool(
        read
    )
    assert read in sim.calls[-1].request.text and bool(read) == (place == "in mid-stream")
    assert chat.usage().calls == 3
    assert chat.usage().usd >= sim.usd - 1e-9


def test_a_deadline_ends_a_stream_and_a_turn_that_still_waits(chat, sim):
    hold(sim, Fault.stall(100))
    streaming = chat.send("Go.", timeout_seconds=2)
    waiting = chat.send("Never asked.", timeout_seconds=0.5)

    for job, seconds in ((streaming, 2), (waiting, 0.5)):
        with pytest.raises(DeadlineExceeded, match=f"within {seconds} s"):
            job.result(30)
        assert 0 <= job.info().ended_at - job.info().created_at - seconds + 0.001 < 2
    assert chat.send("And then?", timeout_seconds=1e300).result(10).text == "Next."
    assert "Never asked." not in sim.calls[-1].request.text


def test_a_cancelled_job_leaves_its_back_off(client, sim):
    sim.queue(Fault.rate_limit(60))
    job = client.run(agent(), "Go.")
    wait_until(lambda: any(e.type == "run.waiting" for e in client.store.events.read(job.id)))

    job.cancel()
    time.sleep(0.6)
    assert (job.status, sim.calls) == ("cancelled", [])
    assert not client.store.db.client.keys("wf:watch:*")
