"""Redis restarts, drops connections, loses answers, fills up, or loses what it had stored."""

import hashlib
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from support import fault_app
from support.fault_app import clerk, open_gates, starts
from support.pipelines import Gate
from support.waiting import events_of, wait_until
from warmfront import InvalidRequest, Pipeline, Step, StoreFull
from warmfront.shared.store import connection
from warmfront.shared.store.connection import Ticket
from warmfront.simulator import Reply, ToolCall

DESK = Pipeline(
    name="desk",
    steps=[
        Step("left", agent=clerk, task="Left."),
        Step("right", agent=clerk, task="Right."),
        Step("last", agent=clerk, task="Last.", needs=["left", "right"]),
    ],
)
DIES_WHILE_SUBMITTING = """
import os, signal
from support.fault_app import clerk
from warmfront import Client

client = Client()
client.store.db.dispatch = lambda tickets: os.kill(os.getpid(), signal.SIGKILL)
client.run(clerk, "Task.", idempotency_key="once")
"""


@pytest.fixture
def quick_repair(monkeypatch):
    """A lost task is sent again after half a second."""
    script = connection._SCRIPT.replace("REPAIR_MS = 4000", "REPAIR_MS = 500")
    monkeypatch.setattr(connection, "_SCRIPT", script)
    monkeypatch.setattr(connection, "_SHA", hashlib.sha1(script.encode()).hexdigest())


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("FAULT_FOLDER", str(tmp_path))


def use_tool(name):
    def script(request):
        if request.tool_results:
            return Reply(request.tool_results[0].text, decode_seconds=0.3)
        return ToolCall(name, {"name": request.last_text.split()[-1].strip(".")})

    return script


def test_work_and_waiting_clients_outlast_an_outage_longer_than_a_lease(cluster, sim, tmp_path):
    cluster.start_inner_worker(fault_app)
    cluster.start_inner_worker(fault_app)
    client, sim.script = cluster.client(), use_tool("pay")
    job = client.submit(DESK)
    with ThreadPoolExecutor() as waiters:
        result, events = waiters.submit(job.result, 90), waiters.submit(list, job.events())
        wait_until(lambda: len(starts(tmp_path)) == 2)
        cluster.redis.client_kill_filter(_type="normal")
        cluster.server.terminate()
        cluster.server.wait()
        open_gates(tmp_path, "Left", "Last", "Meanwhile")
        meanwhile = waiters.submit(lambda: client.run(clerk, "Meanwhile.").result(90))
        time.sleep(9)
        cluster.start_redis()
        assert meanwhile.result().text == "Meanwhile ended"
        open_gates(tmp_path, "Right")

        assert result.result().outputs["right"].text == "Right ended"
        assert events.result() == list(job.events())
    assert sorted(starts(tmp_path)) == ["Last", "Left", "Meanwhile", "Right"]
    assert (len(sim.calls), client.usage().usd) == (8, pytest.approx(sim.usd))


def test_every_batch_is_safe_to_send_twice(quick_repair, cluster, sim, tmp_path, monkeypatch):
    send = redis.Redis.execute_command

    def lose_first_answer(self, *words, **options):
        answer = send(self, *words, **options)
        # The sweep is spared, since it is what sends the tasks of a lost answer again.
        is_batch = words[:2] == ("EVALSHA", connection._SHA)
        if is_batch and words[-1] != b"repeated" and b"sweep" not in words[3]:
            raise redis.ConnectionError("The answer was lost.")
        return answer

    monkeypatch.setattr(redis.Redis, "execute_command", lose_first_answer)
    cluster.start_inner_worker(fault_app)
    client, sim.script = cluster.client(), use_tool("quick")
    chat = client.session(clerk)
    jobs = [chat.send("One."), chat.send("Two."), client.submit(DESK)]

    assert [job.result(60).text for job in jobs] == ["One ended", "Two ended", "Last ended"]
    assert sorted(starts(tmp_path)) == ["Last", "Left", "One", "Right", "Two"]
    assert (len(sim.calls), client.usage().usd) == (10, pytest.approx(sim.usd))
    assert [message.role for message in chat.history()] == 2 * [
        *("user", "assistant", "tool", "assistant")
    ]
    assert "".join(e.data["text"] for e in events_of(jobs[0], "text.delta")) == "One ended"
    assert [len(events_of(job, "run.started")) for job in jobs] == [1, 1, 3]
    assert [len(events_of(job, "job.succeeded")) for job in jobs] == [1, 1, 1]


def test_lost_chords_and_a_dead_clients_jobs_are_repaired(quick_repair, cluster, sim, monkeypatch):
    client = cluster.client()
    chord_lost = client.submit(DESK)
    cluster.redis.delete(*cluster.redis.keys("wf:celery:*"))
    with monkeypatch.context() as dying:
        dying.setattr(
            "warmfront.orchestrator.pipeline.advance.Waves.advance", lambda self, job: None
        )
        never_begun = client.submit(DESK)
    dead = subprocess.run([sys.executable, "-c", DIES_WHILE_SUBMITTING], env=cluster.environment)
    assert dead.returncode == -signal.SIGKILL
    never_sent = client.job(client.jobs()[0].id)
    assert not cluster.redis.exists("wf:celery:warmfront")
    with ThreadPoolExecutor(8) as threads:
        again = threads.map(lambda _: client.run(clerk, "Task.", idempotency_key="once"), range(8))
        assert {job.id for job in again} == {never_sent.id}
    with pytest.raises(InvalidRequest, match="a different request"):
        client.run(clerk, "Another.", idempotency_key="once")

    cluster.start_inner_worker(fault_app)
    for job in (chord_lost, never_begun, never_sent):
        assert job.result(60).status == "succeeded"
    assert len(sim.calls) == 7


def test_duplicate_deliveries_make_no_call_and_end_no_wave_early(cluster, sim, tmp_path, caplog):
    caplog.set_level("INFO", "celery.app.trace")
    client, sim.script = cluster.client(), use_tool("pay")
    job = client.submit(DESK)
    messages = cluster.redis.lrange("wf:celery:warmfront", 0, -1)
    worker = cluster.start_inner_worker(fault_app)
    wait_until(lambda: len(starts(tmp_path)) == 2)
    cluster.redis.lpush("wf:celery:warmfront", *messages)
    wait_until(lambda: caplog.text.count("'duplicate'") == 2)
    # The duplicates' results complete the chord, whose callback finds the wave still open.
    wait_until(lambda: "warmfront.advance" in caplog.text)
    assert (job.status, len(sim.calls)) == ("running", 2)

    open_gates(tmp_path, "Left", "Right", "Last")
    assert job.result(30).text == "Last ended"
    worker.backend.dispatcher.send([Ticket("run", f"{job.id}.0.0", "warmfront", "again", 0)])
    wait_until(lambda: caplog.text.count("'duplicate'") == 3)
    assert (len(sim.calls), len(starts(tmp_path))) == (6, 3)


def test_a_backlog_is_not_mistaken_for_lost_tasks(cluster, monkeypatch):
    client, resent = cluster.client(), []
    lost = client.run(clerk, "Lost.")
    cluster.redis.delete("wf:celery:warmfront")
    waiting = [client.run(clerk, "Waiting.") for _ in range(5)]
    cluster.redis.hincrby(f"wf:run:{lost.id}.0.0", "queued", -60_000)
    overdue = {f"run:{job.id}.0.0": 0 for job in [lost, *waiting]}
    cluster.redis.zadd("wf:watch:warmfront", overdue)
    client.store.db.dispatch = resent.extend

    client.store.workers.sweep("warmfront")
    assert [ticket.id for ticket in resent] == [f"{lost.id}.0.0"]


def test_a_full_redis_refuses_new_work_keeps_what_was_paid_for_and_recovers(cluster, sim):
    cluster.start_inner_worker(fault_app)
    client, arrived, release = cluster.client(), threading.Event(), threading.Event()
    kept, old = client.run(clerk, "Kept."), client.run(clerk, "Old.")
    text = kept.result(30).text
    old.result(30)

    def script(request):
        arrived.set()
        release.wait(60)
        return "Paid for." if request.tool_results else ToolCall("quick", {"name": "x"})

    sim.script = script
    in_flight = client.run(clerk, "In flight.")
    assert arrived.wait(30)
    cluster.redis.config_set("maxmemory", 1)
    release.set()
    wait_until(
        lambda: any(e.type == "tool.completed" for e in client.store.events.read(in_flight.id))
    )

    with pytest.raises(StoreFull, match=r"out of memory\. Nothing stored is lost"):
        client.run(clerk, "Refused.")
    with pytest.raises(StoreFull):
        in_flight.result(5)
    assert kept.result(1).text == text
    old.delete()
    assert (len(client.jobs()), len(sim.calls)) == (2, 3)

    cluster.redis.config_set("maxmemory", 0)
    assert in_flight.result(30).text == "Paid for."
    assert client.run(clerk, "Afterwards.").result(30).text == "Paid for."
    assert (len(sim.calls), client.usage().usd) == (6, pytest.approx(sim.usd))


def test_a_task_that_ends_while_redis_is_full_frees_its_slot(cluster, sim):
    cluster.start_inner_worker(fault_app, concurrency=1)
    client, sim.script = cluster.client(), Gate()
    first, second = client.run(clerk, "First."), client.run(clerk, "Second.")
    sim.script.wait_for(1)
    cluster.redis.config_set("maxmemory", 1)
    sim.script.open()

    # The worker takes the next task too, and holds it until there is room.
    wait_until(lambda: not cluster.redis.exists("wf:celery:warmfront", "wf:celery:unacked"))
    assert (first.result(1).text, len(sim.calls)) == ("First.", 1)
    cluster.redis.config_set("maxmemory", 0)
    assert second.result(30).text == "Second."


def test_a_worker_follows_a_log_that_a_failover_has_cut_short(cluster, sim):
    cluster.start_inner_worker(fault_app)
    chat = cluster.client().session(clerk)
    chat.send("First.").result(30)
    length = cluster.redis.llen(f"wf:log:{chat.id}")
    chat.send("Undone.").result(30)
    cluster.redis.ltrim(f"wf:log:{chat.id}", 0, length - 1)

    chat.send("Third.").result(30)
    assert "Undone" not in sim.calls[-1].request.text
    assert [m.text for m in chat.history() if m.role == "user"] == ["First.", "Third."]
