"""Redis itself is the reference for what an archived key, or a merged list, answers."""

import random

from hypothesis import given, settings, strategies as st

from support.archive import move
from support.scripts import agent
from warmfront.shared.store.keys import key
from warmfront.shared.store.snapshots import MISSING, READS

WORDS = st.sampled_from([b"a", b"b", b"c", b"\xff", b"1"])
INDEX = st.integers(-6, 6)


def test_a_snapshot_answers_each_read_as_redis_does(client):
    db, mover = client.store.db, client.store.mover

    @settings(max_examples=40)
    @given(st.lists(WORDS, max_size=5), WORDS, INDEX, INDEX)
    def check(items, word, start, stop):
        db.client.delete(*"hlsztx")
        for n, item in enumerate(items):
            db.client.hset("h", item, n), db.client.rpush("l", item), db.client.sadd("s", item)
            db.client.zadd("z", {item: n // 2}), db.client.set("t", item)
            db.client.xadd("x", {"e": item})
        keys = mover._read("hlsztx")
        reads = [
            *[(name, "h") for name in ("EXISTS", "HGETALL", "HKEYS", "HVALS", "HLEN")],
            *[(name, "h", word) for name in ("HGET", "HEXISTS")],
            *[("HMGET", "h", word, "b"), ("GET", "t"), ("XRANGE", "x", "-", "+")],
            *[("LLEN", "l"), ("LINDEX", "l", start), ("LRANGE", "l", start, stop)],
            *[("SCARD", "s"), ("SMEMBERS", "s"), ("SISMEMBER", "s", word)],
            *[(name, "z", start, stop) for name in ("ZRANGE", "ZREVRANGE")],
            *[("ZCARD", "z"), ("ZSCORE", "z", word)],
            ("ZRANGEBYSCORE", "z", start, "+inf", "LIMIT", 0, 2),
        ]
        assert {read[0] for read in reads} == set(READS)
        for (command, name, *words), real in zip(reads, db.send(reads), strict=True):
            assert READS[command](keys.get(name, MISSING), *words) == real, command

    check()


def test_lists_and_counts_are_right_however_the_jobs_are_spread(database, client, monkeypatch):
    monkeypatch.setattr("warmfront.shared.store.lists.SCAN_BATCH", 3)
    chance, store, redis = random.Random(7), client.store, client.store.db.client
    jobs = [
        client.run(agent(), "Go.", tenant=chance.choice("ab"), labels={"l": chance.choice("xy")})
        for _ in range(24)
    ]
    for job in jobs:
        job.result(30)
        moment = chance.randrange(1000, 1006)  # Many share a millisecond.
        for index in redis.keys(key("index", "*")):
            redis.zadd(index, {job.id: moment}, xx=True)
    filters = [["all"], ["tenant=a"], ["tenant=b", "label=l=x", "status=succeeded"]]
    expected = [store.lists.page(indexes, 100) for indexes in filters]

    for _ in range(6):
        for job in chance.sample(jobs, 8):
            if not store.history.restore(f"job:{job.id}"):
                redis.hdel(key("job", job.id), "restored")
                assert store.mover._move([f"job:{job.id}"], 0) == (1, 1)
        gone = jobs.pop()
        store.jobs.delete_from_redis(gone.id)
        expected = [[id for id in ids if id != gone.id] for ids in expected]

        assert store.lists.sizes(["all", "tenant=a"]) == [len(ids) for ids in expected[:2]]
        for indexes, ids in zip(filters, expected, strict=True):
            for offset in (0, 2, chance.randrange(25), len(ids) - 1):
                assert store.lists.page(indexes, 4, offset) == ids[offset : offset + 4]
    move(client)
    assert [store.lists.page(indexes, 100) for indexes in filters] == expected


def test_marks_stay_small_and_exact_as_they_grow(client):
    db, history = client.store.db, client.store.history
    client.store.link.catch_up()
    subjects = [f"session:{n}" for n in range(10_000)]
    for _ in range(2):
        db.one("mark_archived", subjects=subjects)
    db.one("give_up_restoring", subject=subjects[-1])

    sets = db.client.keys(key("archived", "*"))
    assert {db.client.object("encoding", name) for name in sets} == {b"intset"}
    assert sum(map(db.client.scard, sets)) == len(subjects) - 1
    assert [history.knows_id(s) for s in (subjects[0], *subjects[-2:])] == [True, True, False]
