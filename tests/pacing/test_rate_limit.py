"""One pace for each account and model: stated, told by headers, or learned from refusals."""

import pytest

from support.pipelines import WAIT, bare_agent, pipeline
from support.waiting import events_of, wait_until
from warmfront import InvalidRequest, ProviderError, Step
from warmfront.shared.store.pace import Limit
from warmfront.simulator import Fault, Quota
from warmfront.workers.providers.rate_limits import limits_in

AGENT = bare_agent()
BULK = pipeline(Step("each", agent=AGENT, map_over="items", task="Bulk {{item}}", concurrency=60))


def limits_of(client):
    (name,) = client.store.db.client.keys("wf:pace:*")
    return client.store.pace.limits(name.decode().removeprefix("wf:pace:"))


def in_line(client):
    redis = client.store.db.client
    return sum(map(redis.scard, redis.keys("wf:lined:pace:*")))


def test_a_limit_that_nobody_tells_is_learned_from_refusals(client, sim):
    sim.quota = Quota(requests=600, burst_seconds=0.5, headers=False)
    result = client.submit(BULK, {"items": list(range(40))}).result(WAIT)

    assert (result.status, len(sim.calls)) == ("succeeded", 40)
    assert sim.quota.refused < 25
    assert result.usage.usd == pytest.approx(sim.usd)


def test_headers_set_the_pace_before_any_refusal(client, sim):
    sim.quota = Quota(requests=4, output_tokens=100_000)
    client.session(AGENT).send("Hello.").result(WAIT)
    assert limits_of(client) == [Limit("told", "output_tokens", 100_000), ("told", "requests", 4)]

    job = client.submit(BULK, {"items": list(range(6))})
    wait_until(lambda: in_line(client) == 4)
    # Bulk work leaves some of the bucket for messages.
    client.session(AGENT).send("Hello.").result(WAIT)
    job.cancel()
    assert (sim.quota.refused, in_line(client)) == (0, 0)
    assert {event.data["reason"] for event in events_of(job, "run.waiting")} == {"rate_limit"}


def test_tokens_count_as_the_provider_reports_them(open_client, sim):
    client = open_client(rate_limits={AGENT.model: {"output_tokens_per_minute": 600}})
    sim.queue("Long. " * 300)
    client.run(bare_agent(max_tokens=2_000), "Write.").result(WAIT)
    client.run(AGENT, "Next.")

    wait_until(lambda: in_line(client) == 1)
    assert len(sim.calls) == 1


def test_workers_share_a_stated_limit_and_its_line_is_fair(cluster, sim):
    stated = {AGENT.model: {"requests_per_minute": 240}}
    for _ in range(2):
        cluster.start_inner_worker(rate_limits=stated, concurrency=4)
    client = cluster.client()
    client.run(AGENT, "Warm up.").result(WAIT)
    bulk = client.submit(BULK, {"items": list(range(200))}, tenant="acme")
    wait_until(lambda: in_line(client) > 40)

    before = len(sim.calls)
    client.run(AGENT, "Task.", tenant="globex").result(WAIT)
    client.session(AGENT, tenant="acme").send("Hello.").result(WAIT)
    assert len(sim.calls) - before < 60
    assert in_line(client) > 40
    assert limits_of(client) == [Limit("stated", "requests", 240)]
    bulk.cancel()
    assert not cluster.redis.keys("wf:line*")


def test_a_provider_that_refuses_every_call_is_given_up_on(open_client, sim):
    client, sim.script = open_client(message_patience_seconds=0.5), lambda _: Fault.rate_limit(30)
    for job in [client.run(AGENT, "Go.") for _ in range(3)]:
        with pytest.raises(ProviderError, match="rate limit"):
            job.result(WAIT)
    assert in_line(client) == 0


def test_a_limit_for_an_unknown_model_or_unit_is_refused(open_client):
    with pytest.raises(InvalidRequest, match="REQUESTS_PER_HOUR"):
        open_client(rate_limits={AGENT.model: {"requests_per_hour": 5}})
    with pytest.raises(InvalidRequest, match="Did you mean 'claude-sonnet-5-6'"):
        open_client(rate_limits={"claude-sonet-5-6": {"requests_per_minute": 5}}).run(AGENT, "Go.")


@pytest.mark.parametrize("limit", ["", "0", "-5", "1e9", "nan", "9" * 400])
def test_a_header_that_is_no_limit_is_ignored(limit):
    headers = {"x-ratelimit-limit-tokens": "9000", "x-ratelimit-remaining-tokens": "0"}
    headers |= {"x-ratelimit-limit-requests": limit, "x-ratelimit-remaining-requests": "1"}
    assert limits_in(headers) == {"tokens": (9000, 0)}
