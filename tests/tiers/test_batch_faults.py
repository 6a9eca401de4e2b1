"""No call is paid for twice, whatever is lost around a batch's creation and collection."""

import threading

import anthropic
import pytest

from support.bulk import FLASH, HOUR, assert_exact, at_rest, documents, mapping, pass_time
from support.scripts import SONNET
from support.servers import GPT
from support.waiting import wait_until
from warmfront.simulator.serving.errors import ApiError

NIGHT = {"finish_within_seconds": 12 * HOUR}


def once_at(moment, action):
    pending = [action]
    return lambda now: pending.pop()() if now == moment and pending else None


def hang_up():
    raise ConnectionError


@pytest.mark.parametrize(
    ("model", "moment"),
    [
        (SONNET, "created"),
        (FLASH, "created"),
        (GPT, "created"),
        (FLASH, "creating"),
        (SONNET, "collected"),
    ],
)
def test_a_lost_answer_makes_no_second_batch(client, sim, clock, model, moment):
    sim.batches.hook = once_at(moment, hang_up)
    job = client.submit(mapping(model=model, instructions="Name it."), documents(3), **NIGHT)

    assert pass_time(client, clock, job) < 2 * HOUR
    assert_exact(client, sim, job, 3)
    assert len(sim.batches.all) == 1


def test_a_strangers_batch_of_the_same_size_is_not_taken_for_ours(client, sim, clock):
    params = {"model": SONNET, "max_tokens": 9, "messages": [{"role": "user", "content": "ITEM-7"}]}
    with anthropic.Anthropic() as stranger:
        stranger.messages.batches.create(requests=[{"custom_id": "theirs", "params": params}])
    sim.batches.hook = once_at("creating", hang_up)
    job = client.submit(mapping(instructions="Name it."), documents(1), **NIGHT)
    pass_time(client, clock, job)
    clock.advance(600)

    theirs, ours = sim.batches.all
    assert job.result().data == ["ITEM-0"]
    assert (theirs.cancelled, theirs.is_deleted, ours.is_deleted) == (None, False, True)


def test_a_passing_404_and_a_full_queue_are_waited_out(client, sim, clock):
    def refuse():
        raise ApiError(429, "Too many requests are queued.")

    sim.batches.hook = once_at("creating", refuse)
    job = client.submit(mapping(instructions="Name it."), documents(2), **NIGHT)
    pass_time(client, clock, job, seconds=900)
    sim.batches.served = False
    pass_time(client, clock, job, seconds=600)
    sim.batches.served = True
    pass_time(client, clock, job)

    assert_exact(client, sim, job, 2)
    assert [batch.size for batch in sim.batches.all] == [2]


def test_a_batch_that_someone_deleted_is_charged_as_an_estimate_and_sent_again(client, sim, clock):
    job = client.submit(mapping(instructions="Name it."), documents(2), **NIGHT)
    pass_time(client, clock, job, seconds=300)
    sim.batches.all[0].is_deleted = True
    pass_time(client, clock, job)

    assert job.result().data == ["ITEM-0", "ITEM-1"]
    assert client.usage().usd > sim.usd


@pytest.mark.parametrize("key", ["simulated", "rotated"])
def test_a_script_exits_and_a_later_one_collects(open_client, sim, clock, monkeypatch, key):
    pipeline = mapping(instructions="Name it.")
    with open_client() as first:
        job = first.submit(pipeline, documents(3), **NIGHT)
        assert [(b.state, b.size) for b in job.wait_until_batched(30)] == [("running", 3)]
    clock.now += 3 * HOUR
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)

    second = open_client()
    job = second.job(job.id).resume(pipeline)
    pass_time(second, clock, job)
    assert_exact(second, sim, job, 3)
    assert len(sim.batches.all) == 1


def test_closing_sends_what_has_gathered_and_a_later_cancel_reaches_it(open_client, sim, clock):
    with open_client() as first:
        job = first.submit(mapping(instructions="Name it."), documents(3), **NIGHT)
        at_rest(first, job)
    with open_client() as second:
        second.job(job.id).cancel()

    assert [bool(batch.cancelled) for batch in sim.batches.all] == [True]


def test_workers_and_redis_are_killed_around_creation_and_collection(cluster, sim):
    sim.batches.seconds, reached = 0.2, threading.Event()
    quick = {"WARMFRONT_BATCH_POLL_SECONDS": "0.3"}
    (worker,) = cluster.start_workers(**quick)

    def kill_worker():
        worker.kill()
        sim.batches.hook = once_at("collected", cluster.kill_redis)
        reached.set()

    sim.batches.hook = once_at("created", kill_worker)
    client = cluster.client()
    job = client.submit(mapping(instructions="Name it."), documents(20), **NIGHT)
    assert reached.wait(30)
    cluster.redis.delete("wf:workers:warmfront")  # In place of waiting for its lease to lapse.
    cluster.start_inner_worker(batch_poll_seconds=0.3)
    wait_until(lambda: cluster.server.poll() is not None)
    cluster.start_redis()

    job.wait(60)
    assert_exact(client, sim, job, 20)
