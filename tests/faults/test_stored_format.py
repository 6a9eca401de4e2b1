"""What a release stored opens in every later one, and a newer format is left untouched."""

import pytest

from support.stored_format import CLERK, DESK, PAYOUT, SAMPLES, TURNS, dump, load, model
from support.waiting import events_of
from warmfront import StoreUnavailable
from warmfront.shared.store.connection import FORMAT
from warmfront.simulator import ToolCall


@pytest.fixture(params=range(1, FORMAT + 1))
def restored(request, open_client, sim):
    redis = open_client().store.db.client
    load(redis, SAMPLES / f"{request.param}.txt")
    sim.script = model
    return open_client()


def test_a_stored_session_is_read_and_continued_with_its_edits(restored, sim):
    chat = restored.session(CLERK, "chat")
    history, spent = chat.history(), chat.usage()
    assert [m.text for m in history if m.role == "user"] == TURNS
    assert (history[-1].text, len(history[-2].attachments)) == ("a picture, déjà vu", 1)
    assert events_of(chat, "context.compacted")

    sim.queue(ToolCall("recall", {"query": "page1"}))
    chat.send("What did the first page say?").result(30)
    shown = sim.calls[0].request.text
    assert "Noted." in shown and "déjà vu" in shown and "page1 40" not in shown
    assert "page1" in sim.calls[-1].request.tool_results[0].text
    # The picture in the first sample is only a few bytes, so it is refused once and then set aside.
    assert set(sim.rejections) <= {"Could not process image"}
    assert chat.history()[: len(history)] == history
    assert chat.usage().usd == pytest.approx(spent.usd + sim.usd)


def test_stored_jobs_are_read_approved_and_deleted(restored, sim):
    [record] = restored.jobs(tenant="acme", labels={"team": "red"})
    desk = restored.job(record.id)
    assert desk.result(0).outputs["each"].data == ["a", "b"]
    assert len(events_of(desk, "wave.completed")) == 2
    assert desk.report().usage.usd == restored.usage(tenant="acme").usd > 0
    options = {"tenant": "acme", "labels": {"team": "red"}, "idempotency_key": "desk"}
    assert restored.submit(DESK, {"items": ["a", "b"]}, **options).id == desk.id

    task, payout = restored.jobs(status="waiting")
    assert [approval.tool for approval in restored.job(task.id).approvals()] == ["refund"]
    jobs = [restored.job(task.id, CLERK), restored.job(payout.id, PAYOUT)]
    for job in jobs:
        job.approve()
    assert [job.result(30).text for job in jobs] == ["Saw refunded 7", "paid $40"]
    assert len(sim.calls) == 2

    for job in [desk, *jobs, restored.session(id="chat")]:
        job.delete()
    assert not restored.store.db.client.keys("wf:blob:*")


def test_a_newer_format_is_refused_by_new_and_by_running_processes(open_client):
    running = open_client()
    redis = running.store.db.client
    assert redis.get("wf:format") == b"%d" % FORMAT
    redis.set("wf:format", FORMAT + 1)
    before = list(dump(redis))

    for attempt in (open_client, lambda: running.run(CLERK, "Echo this")):
        with pytest.raises(StoreUnavailable, match=f"format {FORMAT + 1}, .* Upgrade Warmfront"):
            attempt()
    assert list(dump(redis)) == before


def test_a_redis_that_came_back_empty_is_marked_again(client):
    client.store.db.client.delete("wf:format")
    client.session(CLERK).close()
    assert client.store.db.client.get("wf:format") == b"%d" % FORMAT
