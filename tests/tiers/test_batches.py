"""Work with a due time, through the real loop and the simulator's batches."""

import pytest

from support.bulk import (
    FLASH,
    HOUR,
    assert_exact,
    at_rest,
    documents,
    mapping,
    name_in,
    pass_time,
    tiers_of,
)
from support.scripts import SONNET, agent, markers_in, prose
from support.servers import GPT
from support.waiting import events_of
from warmfront import Budget, BudgetExceeded, InvalidRequest, Step, Tenant
from warmfront.simulator import Fault, ToolCall
from warmfront.workers.providers.anthropic.batches import ClaudeBatches

NIGHT = {"finish_within_seconds": 12 * HOUR}
EACH = pytest.mark.parametrize("model", [SONNET, FLASH, GPT])


def choices(job):
    return [(e.data["tier"], e.data["reason"]) for e in events_of(job, "tier.chosen")]


@EACH
def test_a_map_goes_through_one_batch_at_half_price(client, sim, clock, model):
    pipeline = mapping(model=model, instructions="Name it.", step={"concurrency": 4})
    job = client.submit(pipeline, documents(20), **NIGHT)
    pass_time(client, clock, job, seconds=600)

    (batch,) = job.batches()
    assert (batch.state, batch.calls) == ("running", {"each": 20})
    assert batch.provider_id == sim.batches.all[0].id
    assert clock.now + 9 * HOUR < batch.live_at < clock.now + 11 * HOUR
    assert job.status == "running"
    assert pass_time(client, clock, job) < HOUR
    assert_exact(client, sim, job, 20)
    usage, (chosen,) = client.usage(), events_of(job, "tier.chosen")
    assert (tiers_of(sim), job.batches()) == ({"batch": 20}, [])
    assert usage.savings["tier"] == pytest.approx(usage.usd)
    assert chosen.data["usd"]["batch"] == pytest.approx(chosen.data["usd"]["live"] / 2, rel=0.01)
    clock.advance(600)
    # OpenAI can delete only the files.
    assert sim.openai_files == {} if model == GPT else sim.batches.all[0].is_deleted
    assert not client.store.db.command("KEYS", "wf:*batch*")


def test_nothing_is_batched_without_a_due_time_or_with_a_near_one(client, sim, clock):
    client.submit(mapping(), documents(2)).result(30)
    job = client.submit(mapping(), documents(2), finish_within_seconds=900)
    job.result(30)

    assert (tiers_of(sim), choices(job)) == ({"standard": 4}, [("live", "no_time")])
    with pytest.raises(InvalidRequest, match="finish_within_seconds"):
        client.run(agent(), "Hi", finish_within_seconds=-1)


def test_a_long_rubric_stays_live_until_batches_have_shown_that_they_hit(client, sim, clock):
    rubric, sim.batches.seconds, sim.batches.hit_rate = mapping(instructions=prose(3000)), 600, 1
    first = client.submit(rubric, documents(12, 50), **NIGHT)
    first.result(30)
    pass_time(client, clock, client.submit(mapping(), documents(40, 3000), **NIGHT))
    again = client.submit(rubric, documents(12, 50), **NIGHT)
    at_rest(client, again)

    before, after = (next(e for e in j.events() if e.type == "tier.chosen") for j in (first, again))
    assert choices(first) == [("live", "cheapest")]
    assert (before.data["batch_hit_rate"], after.data["batch_hit_rate"] > 0.65) == (0.5, True)
    assert after.data["usd"]["batch"] < before.data["usd"]["batch"] * 0.7


@pytest.mark.parametrize("model", [SONNET, FLASH])
def test_tools_take_a_batch_a_round(client, sim, clock, model):
    def look_up() -> str:
        """The record."""
        return "The record."

    sim.script = lambda request: name_in(request) if request.step else ToolCall("look_up")
    pipeline = mapping(model=model, tools=[look_up], instructions=prose(600))
    job = client.submit(pipeline, documents(6, 4000), **NIGHT)
    pass_time(client, clock, job)

    assert_exact(client, sim, job, 6, calls_each=2)
    assert [batch.size for batch in sim.batches.all] == [6, 6]
    if model == SONNET:  # Nothing would read a tail before it lapsed.
        assert all(markers_in(call.request.body) == ["5m"] for call in sim.calls)


def test_jobs_share_a_batch_and_one_that_is_cancelled_takes_no_other_with_it(client, sim, clock):
    jobs = [client.run(agent(instructions="Hi."), f"ITEM-{n}", **NIGHT) for n in range(8)]
    at_rest(client, *jobs)
    jobs[0].cancel()
    pass_time(client, clock, *jobs, seconds=1500)
    jobs[1].cancel()
    pass_time(client, clock, *jobs)

    assert [job.result().text for job in jobs[2:]] == [f"ITEM-{n}" for n in range(2, 8)]
    assert (sim.batches.all[0].size, bool(sim.batches.all[0].cancelled)) == (7, True)
    paid = [name_in(call.request) for call in sim.calls]
    assert len(set(paid)) == len(paid) == tiers_of(sim)["batch"]
    assert client.usage().usd == pytest.approx(sim.usd)


@EACH
def test_a_slow_batch_is_cancelled_in_time_to_send_the_rest_live(client, sim, clock, model):
    sim.batches.seconds, sim.batches.cancelling_seconds = 20 * HOUR, 120
    pipeline = mapping(model=model, instructions="Name it.")
    job = client.submit(pipeline, documents(20), finish_within_seconds=6 * HOUR)

    assert 5 * HOUR < pass_time(client, clock, job, tick=900) < 6 * HOUR
    assert_exact(client, sim, job, 20)
    assert tiers_of(sim)["batch"] == 5
    assert events_of(job, "batch.cancelled")[0].data["reason"] == "due"


def test_calls_that_trickle_in_share_a_batch(client, sim, clock):
    for n in range(6):
        job = client.run(agent(instructions="Hi."), f"ITEM-{n}", **NIGHT)
        pass_time(client, clock, job, seconds=20, tick=20)
    pass_time(client, clock, job)

    assert [batch.size for batch in sim.batches.all] == [1, 5]


def test_the_steps_that_follow_bring_the_last_safe_moment_forward(client, sim, clock):
    after = Step(
        "after", agent=agent(), map_over="each", task="{{item}}", needs=["each"], concurrency=1
    )
    alone, followed = (
        client.submit(p, documents(8, 4000), **NIGHT) for p in (mapping(), mapping(after))
    )
    at_rest(client, alone, followed)

    moments = [
        next(e for e in job.events() if e.type == "tier.chosen").data["live_at"]
        for job in (alone, followed)
    ]
    assert moments[0] - moments[1] > 8 * 10


@pytest.mark.parametrize(
    ("model", "trouble"),
    [(SONNET, "expiry"), (FLASH, "expiry"), (FLASH, "errors"), (GPT, "errors")],
)
def test_what_fails_or_expires_goes_again_in_a_batch(client, sim, clock, model, trouble):
    sim.batches.error_rate, sim.batches.seconds = (0.3, 600) if trouble == "errors" else (0, 1e9)
    pipeline = mapping(model=model, instructions="Name it.")
    job = client.submit(pipeline, documents(10), finish_within_seconds=100 * HOUR)
    pass_time(client, clock, job, seconds=300)
    sim.batches.seconds = 600
    pass_time(client, clock, job, tick=300 if trouble == "errors" else 4 * HOUR)

    assert_exact(client, sim, job, 10)
    assert len(sim.batches.all) > 1
    assert tiers_of(sim)["batch"] >= 9


def test_a_call_that_keeps_failing_goes_live_and_a_wrong_answer_is_corrected(client, sim, clock):
    sim.queue(*[Fault.server_error()] * 3, "not JSON", '{"n": 1}')
    typed = agent(instructions="Count.", output={"type": "object"})
    job = client.run(typed, "How many?", **NIGHT)
    pass_time(client, clock, job)

    assert job.result().data == {"n": 1}
    assert [call.tier for call in sim.calls] == ["standard", "batch"]
    assert ("live", "failed") in choices(job)


def test_a_cancelled_job_is_billed_for_what_was_done_and_a_resume_uses_it(client, sim, clock):
    job = client.submit(mapping(), documents(10, 4000), **NIGHT)
    pass_time(client, clock, job, seconds=1500)
    job.cancel()
    clock.advance(60)

    assert 0 < len(sim.calls) < 10
    assert job.info().usage.usd == pytest.approx(sim.usd)
    assert not client.store.db.command("HLEN", "wf:reservations")
    clock.now += 24 * HOUR
    pass_time(client, clock, job.resume(**NIGHT))
    assert_exact(client, sim, job, 10)
    assert tiers_of(sim) == {"batch": 10}
    with pytest.raises(InvalidRequest, match="failed or cancelled"):
        job.resume(**NIGHT)


def test_what_a_cancelled_gemini_batch_withholds_is_charged_as_an_estimate(client, sim, clock):
    sim.batches.gemini_keeps_results = False
    job = client.submit(mapping(model=FLASH, instructions="Name it."), documents(10), **NIGHT)
    pass_time(client, clock, job, seconds=1500)
    job.cancel()
    clock.advance(60)

    assert client.usage().usd == client.usage().usd_estimated > sim.usd > 0


def test_a_batch_that_does_not_fit_a_cap_is_split_and_leaves_room_for_messages(client, sim, clock):
    tenant = Tenant("acme", Budget(usd_per_day=0.25))
    clerk = mapping(instructions="Name it.", max_tokens=2000, step={"timeout_seconds": 3600})
    job = client.submit(clerk, documents(30), tenant=tenant, **NIGHT)
    at_rest(client, job)

    (use,) = (use for use in client.budgets() if use.scope == "tenant")
    assert 0.15 < use.reserved_usd <= 0.2
    assert client.run(agent(max_tokens=100), "ITEM-99", tenant=tenant).result(10).text == "ITEM-99"
    pass_time(client, clock, job, tick=2400)
    assert (job.status, tiers_of(sim)["batch"]) == ("succeeded", 30)
    assert max(batch.size for batch in sim.batches.all) < 15


def test_flex_is_not_chosen_for_more_calls_than_it_can_get_through(client):
    pipeline = mapping(model=FLASH, step={"concurrency": 1})
    few, many = (client.estimate(pipeline, {"items": ["Hi"] * n}, **NIGHT) for n in (50, 1500))

    assert (few.steps["each"].tier, many.steps["each"].tier) == ("flex", "batch")


def test_a_cap_that_spending_fills_stops_the_job(client, sim, clock):
    capped = {"budget": Budget(usd_per_run=0.005)}
    pipeline = mapping(instructions="Name it.", max_tokens=100, pipeline=capped)
    job = client.submit(pipeline, documents(10), **NIGHT)
    pass_time(client, clock, job, tick=2400)

    with pytest.raises(BudgetExceeded):
        job.result()
    assert 0.002 < sim.usd <= 0.005


def test_the_limits_on_count_and_bytes_split_a_batch(client, sim, clock, monkeypatch):
    monkeypatch.setattr(ClaudeBatches, "max_requests", 4)
    monkeypatch.setattr(ClaudeBatches, "max_bytes", 30_000)
    for count, tokens in ((6, 10), (3, 3000), (1, 9000)):
        job = client.submit(mapping(instructions="Name it."), documents(count, tokens), **NIGHT)
        pass_time(client, clock, job)

    assert sorted(batch.size for batch in sim.batches.all) == [1, 2, 2, 4]
    assert choices(job)[-1] == ("live", "request")


@pytest.mark.parametrize("lacking", ["gateway", "catalogue"])
def test_a_platform_without_batches_runs_live(open_client, sim, clock, lacking):
    sim.batches.served = False
    client = open_client(models={SONNET: {"batch": None}} if lacking == "catalogue" else {})
    job = client.submit(mapping(instructions="Name it."), documents(3), **NIGHT)

    assert pass_time(client, clock, job) <= 300
    assert_exact(client, sim, job, 3)
    assert choices(job)[-1] == ("live", "no_tier" if lacking == "catalogue" else "unavailable")


@pytest.mark.parametrize(("model", "seconds"), [(FLASH, HOUR), ("gpt-6.1-terra", 2000)])
@pytest.mark.parametrize(
    ("shed_rate", "discounts", "billed"),
    [(0, True, "flex"), (0, False, "standard"), (1, True, "standard")],
)
def test_flex_serves_a_short_wait_at_the_price_that_is_reported(
    client, sim, clock, shed_rate, discounts, billed, model, seconds
):
    sim.flex_shed_rate, sim.flex_discounts = shed_rate, discounts
    pipeline = mapping(model=model, instructions="Name it.")
    job = client.submit(pipeline, documents(4), finish_within_seconds=seconds)

    assert pass_time(client, clock, job, tick=60) < seconds
    assert_exact(client, sim, job, 4)
    assert (tiers_of(sim), sim.sheds) == ({billed: 4}, 12 * shed_rate)
    assert choices(job)[0][0] == "flex"
