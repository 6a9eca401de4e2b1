"""History stays until it is deleted or ages out, and then all of it goes."""

import threading

import pytest

from support.archive import TOTALS
from support.every_kind import PICTURE, SECRET, work_of_every_kind
from support.scripts import agent
from support.waiting import wait_until
from warmfront import Attachment, NotFound, Tool
from warmfront.simulator import ToolCall

BOOKKEEPING = (*TOTALS, "spending", "archive", "celery:_kombu.binding")
READERS = {
    b"string": lambda redis, name: redis.get(name),
    b"hash": lambda redis, name: redis.hgetall(name),
    b"list": lambda redis, name: redis.lrange(name, 0, -1),
    b"set": lambda redis, name: redis.smembers(name),
    b"zset": lambda redis, name: redis.zrange(name, 0, -1),
    b"stream": lambda redis, name: redis.xrange(name),
    b"none": lambda redis, name: None,
}


def remains(client):
    """Keys that hold the secret, or that neither expire nor are a deployment's few totals."""
    redis = client.store.db.client
    return [
        name
        for name in redis.keys("*")
        if SECRET in repr(READERS[redis.type(name)](redis, name))
        or (redis.ttl(name) == -1 and not name.decode()[3:].startswith(BOOKKEEPING))
    ]


def test_delete_removes_all_of_it_and_keeps_the_totals(client, sim):
    chat, jobs = work_of_every_kind(client, sim)
    redis = client.store.db.client
    history = [
        name for kind in ("job", "run", "log", "blob") for name in redis.keys(f"wf:{kind}:*")
    ]
    assert {redis.ttl(name) for name in history} == {-1}

    chat.delete()
    for job in jobs:
        job.delete()

    wait_until(lambda: not redis.exists("wf:celery:unacked"))
    assert remains(client) == []
    assert client.usage().usd == pytest.approx(sim.usd)
    assert (client.jobs(), chat.history()) == ([], [])
    with pytest.raises(NotFound):
        jobs[0].result(1)

    client.close()
    files = [path for path in client.settings.home.rglob("*") if path.is_file()]
    on_disk = b"".join(path.read_bytes() for path in files)
    assert b"wf:ledger:total" in on_disk and SECRET.encode() not in on_disk


def test_retention_works_in_a_script_that_ends_soon(open_client, monkeypatch):
    monkeypatch.setattr("warmfront.workers.runtime.maintenance.RETENTION_SECONDS", 1000)
    with open_client() as earlier:
        old = earlier.run(agent(), "Old.")
        old.result(30)

    client = open_client(retention_days=0.001 / 86_400)
    client.run(agent(), "New.")
    wait_until(lambda: old.id not in [job.id for job in client.jobs()])


def test_retention_removes_what_has_aged_even_when_redis_is_full(open_client, sim, monkeypatch):
    monkeypatch.setattr("warmfront.workers.runtime.maintenance.RETENTION_SECONDS", 0.2)
    with open_client() as writer:
        work_of_every_kind(writer, sim)
    with open_client(retention_days=1) as patient:
        patient.run(agent(), "Go.").result(30)
        wait_until(lambda: patient.store.db.client.keys("wf:chore:retention:*"))
        assert len(patient.jobs()) == 5

    client = open_client(retention_days=2 / 86_400)
    client.run(agent(), "Go.").result(30)
    client.store.db.client.config_set("maxmemory", 1)
    wait_until(lambda: not remains(client) and not client.jobs())


def test_what_ends_after_its_session_was_deleted_stores_nothing(client, sim, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def look():
        entered.set()
        release.wait(30)
        return [SECRET, Attachment(data=PICTURE, media_type="image/png")]

    sim.queue(ToolCall("look"))
    chat = client.session(agent(tools=[Tool("look", function=look)]), id="reused")
    chat.send(SECRET)
    assert entered.wait(30)
    chat.delete()
    release.set()

    wait_until(lambda: not client.store.db.client.exists("wf:celery:unacked"))
    assert remains(client) == []
    chat.send("Anew.").result(30)
    assert SECRET not in sim.calls[-1].request.text
