"""The simulator's batches and flex, through the providers' own SDKs."""

from collections import Counter

import anthropic
import pytest
from google.genai import errors

HOUR = 3600


def asked(count, **changes):
    params = {"model": "claude-sonnet-5-6", "max_tokens": 50, **changes}
    params["messages"] = [{"role": "user", "content": "Hello"}]
    return [{"custom_id": f"n{n}", "params": params} for n in range(count)]


@pytest.mark.parametrize(
    ("seconds", "cancels", "outcomes"),
    [
        (HOUR, False, {"succeeded": 8}),
        (48 * HOUR, False, {"succeeded": 4, "expired": 4}),
        (2 * HOUR, True, {"succeeded": 2, "canceled": 6}),
    ],
)
def test_a_message_batch_bills_half_for_what_it_finished(
    sim, claude, clock, seconds, cancels, outcomes
):
    sim.batches.seconds, api = seconds, claude.messages
    api.create(**asked(1)[0]["params"])
    batch = api.batches.create(requests=asked(8))
    clock.now += HOUR / 2
    assert api.batches.retrieve(batch.id).request_counts.processing == 8
    if cancels:
        api.batches.cancel(batch.id)
    clock.now += 30 * HOUR

    results = [line.result for line in api.batches.results(batch.id)]
    assert Counter(result.type for result in results) == outcomes
    assert results[0].message.usage.service_tier == "batch"
    assert sim.usd == pytest.approx(sim.calls[0].usd * (1 + outcomes["succeeded"] / 2))


def test_invalid_params_surface_in_the_results(sim, claude, clock):
    api = claude.messages.batches
    with pytest.raises(anthropic.BadRequestError, match="unique"):
        api.create(requests=asked(1) * 2)
    batch = api.create(requests=asked(1, stream=True))
    clock.now += HOUR

    (line,) = api.results(batch.id)
    assert (line.result.error.error.type, sim.usd) == ("invalid_request_error", 0)


def test_a_gemini_batch_is_found_by_its_name_and_fails_in_part(sim, gemini, clock):
    sim.batches.error_rate = 0.5
    requests = [{"contents": "Hello", "metadata": {"key": str(n)}} for n in range(10)]
    gemini.batches.create(model="gemini-3.8-flash", src=requests, config={"display_name": "mine"})
    clock.now += HOUR

    (listed,) = gemini.batches.list()
    job = gemini.batches.get(name=listed.name)
    answered = [item for item in job.dest.inlined_responses if item.response]
    assert (job.display_name, job.state.name) == ("mine", "JOB_STATE_SUCCEEDED")
    assert 0 < len(answered) == len(sim.calls) < 10


def test_flex_costs_half_or_is_shed(sim, gemini):
    def ask(tier):
        config = {"service_tier": tier}
        gemini.models.generate_content(model="gemini-3.8-flash", contents="Hello", config=config)

    ask("standard")
    ask("flex")
    sim.flex_shed_rate = 1
    with pytest.raises(errors.ServerError):
        ask("flex")
    assert [call.usd / sim.calls[0].usd for call in sim.calls] == [1, 0.5]
