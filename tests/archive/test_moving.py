"""No reader can tell where a job or a session lives, and no writer either."""

import threading

import pytest

from support.archive import history_rows, lasting_keys, move, move_everything
from support.every_kind import SECRET, work_of_every_kind
from support.pictures import picture
from support.scripts import agent, pings_of, prose
from support.stored_format import CLERK, DESK, SAMPLES, TURNS, load, model
from support.waiting import wait_until
from warmfront import (
    Budget,
    BudgetExceeded,
    CachePolicy,
    InvalidRequest,
    NotFound,
    Pipeline,
    SessionClosed,
    Step,
    Tool,
)
from warmfront.simulator import ToolCall


def all_that_is_read(client):
    store, found = client.store, [client.jobs(limit=1000), client.sessions(), client.usage()]
    for record in found[0]:
        job, runs = client.job(record.id), store.runs.of_job(record.id)
        events = list(job.events())
        found += [job.snapshot(), job.report(), job.decisions(), events]
        found += [list(job.events(events[2].id)), store.browser.failed_among(runs)]
        for run in store.runs.records(runs):
            session = client.session(id=run.spec.session)
            found += [run, session.history(), session.trace(), session.usage(), session.job_ids()]
            found += [store.sessions.owner(session.id), store.browser.sessions([session.id])]
            media = [one for message in session.history() for one in message.attachments]
            found += [store.history.blob(one.ref) for one in media]
    return [*found, client.jobs(tenant="acme", labels={"team": "red"}), store.jobs.count()]


@pytest.mark.parametrize(
    ("database", "whole_bytes"), [("sqlite", 10**9), ("postgresql", 0)], indirect=["database"]
)
def test_everything_reads_the_same_and_leaves_no_key_behind(
    database, whole_bytes, client, sim, monkeypatch
):
    monkeypatch.setattr("warmfront.shared.store.subjects.WHOLE_BYTES", whole_bytes)
    chat, jobs = work_of_every_kind(client, sim)
    fork = chat.fork()
    chat.idle()
    if not whole_bytes:
        client.store.events.pack_ended(0)
    before, forked = all_that_is_read(client), fork.history()

    move_everything(client)
    assert lasting_keys(client) == []
    assert (all_that_is_read(client), fork.history()) == (before, forked)
    assert lasting_keys(client) == []

    for subject in [f"session:{chat.id}", *(f"job:{record.id}" for record in before[0])]:
        assert client.store.history.restore(subject)
    assert all_that_is_read(client) == before

    monkeypatch.setattr("warmfront.shared.store.mover.AT_ONCE", 1)
    chat.delete()
    assert fork.history() == forked
    for one in [fork, *jobs]:
        one.delete()
    assert (client.jobs(), client.sessions(), history_rows(client)) == ([], [], {})
    move(client)
    assert lasting_keys(client) == []
    assert not client.store.db.client.keys("wf:archived:*")


def test_a_message_brings_its_session_back_with_the_same_prompt(open_client, sim):
    bot = agent(cache=CachePolicy(keep_alive=False))
    with open_client() as earlier:
        for name in ("stays", "moves"):
            chat = earlier.session(bot, name, tenant="acme")
            chat.send("Look.", attachments=[picture()]).result(30)
            chat.send("Again.").result(30)
        move_everything(earlier)

    client = open_client()
    with pytest.raises(InvalidRequest, match="another tenant's"):
        client.session(bot, "moves", tenant="bolt").send("Mine now.")
    with pytest.raises(InvalidRequest, match="another history"):
        client.session(bot, "moves", history=[{"role": "user", "content": "Hi"}])
    chat = client.session(bot, "moves")
    chat.send("More.").result(30)

    earlier_call, later_call = sim.calls[-2:]
    assert later_call.request.text.startswith(earlier_call.request.text)
    assert client.job(chat.job_ids()[-1]).info().usage.cache_write < 50
    assert [client.job(id).info().spec.tenant for id in chat.job_ids()] == ["acme"] * 3
    assert [session.id for session in client.sessions(tenant="acme")] == ["moves", "stays"]

    move_everything(client)
    branch = chat.fork(before=chat.job_ids()[1])
    assert len(branch.history()) == 2
    client.session(id="stays").close()
    with pytest.raises(SessionClosed):
        client.session(bot, "stays").send("Hello?")


def test_an_idempotency_key_and_a_resume_reach_the_archive(database, client, sim, monkeypatch):
    monkeypatch.setattr("warmfront.shared.store.subjects.WHOLE_BYTES", 0)
    monkeypatch.setattr("warmfront.shared.store.history.PARTS_AT_ONCE", 2)
    steps = [
        Step("each", agent=agent(), task="{{item}}", map_over="items"),
        Step("sum", agent=agent(budget=Budget(tokens_per_run=1)), task="{{each}}", needs=["each"]),
    ]
    desk, inputs = Pipeline(name="desk", steps=steps), {"items": ["a", "b", "c"]}
    job = client.submit(desk, inputs, idempotency_key="once")
    with pytest.raises(BudgetExceeded):
        job.result(30)
    move_everything(client)

    with pytest.raises(BudgetExceeded):
        job.result(0)
    job.resume(budget=Budget(tokens_per_run=100_000)).result(30)
    assert len(sim.calls) == 4
    assert (client.jobs(status="failed"), client.store.jobs.count("status=failed")) == ([], 0)
    assert [record.id for record in client.jobs(status="succeeded")] == [job.id]

    move_everything(client)
    assert [event.type for event in job.events()].count("job.resumed") == 1
    assert client.submit(desk, inputs, idempotency_key="once").id == job.id
    with pytest.raises(InvalidRequest, match="a different request"):
        client.submit(desk, {"items": []}, idempotency_key="once")
    assert len(sim.calls) == 4

    job.delete()
    assert client.submit(desk, {"items": ["z"]}, idempotency_key="once").wait(30) == "failed"
    assert len(sim.calls) == 5


def test_a_turn_is_resumed_in_an_archived_chat(client):
    chat = client.session(agent(budget=Budget(tokens_per_run=1)))
    turn = chat.send("Hello.")
    assert turn.wait(30) == "failed"
    move_everything(client)
    turn.resume(budget=Budget(tokens_per_run=10**6)).result(30)
    assert [message.role for message in chat.history()] == ["user", "assistant"]


def test_only_what_has_ended_and_aged_moves(open_client, sim):
    client, release = open_client(archive_after_seconds=3600), threading.Event()
    done = client.run(agent(), "Go.")
    done.result(30)
    sim.queue(ToolCall("hold"))
    chat = client.session(agent(tools=[Tool("hold", function=lambda: release.wait(30))]))
    turn = chat.send("Hold.")
    client.run_due()
    assert client.store.lists.live_sizes(["all", "sessions"]) == [2, 1]

    assert move(client) == 1
    assert [record.id for record in client.jobs()] == [turn.id, done.id]
    release.set()
    turn.result(30)


def test_the_oldest_move_early_when_memory_is_short(client, monkeypatch):
    jobs = [client.run(agent(), prose(20_000, f"job{n}")) for n in range(3)]
    texts = [job.result(30).text for job in jobs]
    client.store.db.client.config_set("maxmemory", 1)

    client.run_due()

    assert client.store.lists.live_sizes(["all"]) == [0]
    assert [job.result(0).text for job in jobs] == texts


def test_a_script_leaves_little_for_the_next_to_load(open_client, monkeypatch):
    monkeypatch.setattr("warmfront.shared.store.mover.EMBEDDED_BYTES", 1)
    monkeypatch.setattr("warmfront.shared.store.mover.AT_ONCE", 1)
    each = Step("each", agent=agent(), task="{{item}}", map_over="items")
    with open_client() as client:
        job = client.submit(Pipeline(name="map", steps=[each]), {"items": list(range(210))})
        result = job.result(60)

    client = open_client()
    assert not client.store.db.client.keys("wf:run*")
    assert client.job(job.id).result(0) == result


def test_an_archived_chat_is_still_kept_warm(open_client, clock, sim):
    client = open_client(archive_after_seconds=0)
    chat = client.session(agent(instructions=prose(20_000), cache=CachePolicy(ttl="5m")))
    chat.send("Hello.").result(30)
    move_everything(client)

    clock.advance(300)

    assert len(pings_of(sim)) == 1
    assert chat.usage().usd == pytest.approx(sim.usd) == client.jobs()[0].usage.usd


def test_a_turn_is_deleted_from_an_archived_chat_and_leaves_no_trace_on_disk(open_client):
    with open_client() as client:
        chat = client.session(agent(), "chat")
        first, second = [chat.send(text) for text in (SECRET, "Two.")]
        second.result(30)
        move_everything(client)

        first.delete()
        assert chat.job_ids() == [second.id] and len(chat.history()) == 4
        with pytest.raises(NotFound):
            first.info()
        chat.delete()
        assert (chat.exists(), history_rows(client)) == (False, {})
        chat.send("Anew.").result(30)
        assert len(chat.history()) == 2
    file = client.settings.home / "archive.sqlite3"
    assert first.id.encode() not in file.read_bytes() and file.stat().st_mode & 0o077 == 0


def test_retention_reaches_the_archive(database, open_client, sim):
    with open_client() as writer:
        work_of_every_kind(writer, sim)
        move_everything(writer)
    with open_client(retention_days=0.001 / 86_400) as client:
        client.run(agent(), "Go.")
        wait_until(lambda: not history_rows(client))
        assert client.sessions() == [] and client.spending()[0].usage.calls > 10


def test_what_format_1_stored_moves_and_goes_on(open_client, sim):
    load(open_client().store.db.client, SAMPLES / "1.txt")
    sim.script = model
    client = open_client()
    chat, waiting = client.session(CLERK, "chat"), client.jobs(status="waiting")
    before = (client.jobs(), chat.history(), chat.trace(), client.spending(["tenant", "pipeline"]))
    assert sum(row.usage.usd for row in before[-1]) == pytest.approx(client.usage().usd)
    [acme] = client.spending("agent", tenant="acme", labels={"team": "red"}, pipeline="desk")
    assert (acme.group, acme.usage.usd) == ({"agent": "clerk"}, client.usage(tenant="acme").usd)

    move(client)

    assert client.store.lists.live_sizes(["all", "sessions"]) == [len(waiting), 0]
    after = (client.jobs(), chat.history(), chat.trace(), client.spending(["tenant", "pipeline"]))
    assert after == before
    options = {"tenant": "acme", "labels": {"team": "red"}, "idempotency_key": "desk"}
    desk = client.submit(DESK, {"items": ["a", "b"]}, **options)
    assert desk.result(0).outputs["each"].data == ["a", "b"]
    chat.send("Echo more").result(30)
    assert [m.text for m in chat.history() if m.role == "user"] == [*TURNS, "Echo more"]
