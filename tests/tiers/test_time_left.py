"""The last safe moment leaves time for all the work that is known to follow."""

import pytest

from support.bulk import FLASH, HOUR, at_rest, documents, mapping
from support.scripts import SONNET, agent, prose
from warmfront import Pipeline, Step

DUE = 12 * HOUR
SLOW = {"requests_per_minute": 0.1}
APART = 600


def time_kept(client, clock, pipeline, inputs):
    """From the first batch's last safe moment to the due time."""
    job = client.submit(pipeline, inputs, finish_within_seconds=DUE)
    chosen = next(event for event in job.events(timeout=30) if event.type == "tier.chosen")
    at_rest(client, job)
    return clock.now + DUE - chosen.data["live_at"]


@pytest.mark.parametrize(("model", "needs"), [(SONNET, ["each"]), (SONNET, []), (FLASH, ["each"])])
def test_other_steps_are_held_to_their_rate_limit(open_client, clock, model, needs):
    client = open_client(rate_limits={model: SLOW})
    other = Step("other", agent=agent(model=model), map_over="items", task="{{item}}", needs=needs)
    alone, joined = (time_kept(client, clock, p, documents(4)) for p in (mapping(), mapping(other)))

    assert joined - alone == pytest.approx(1.5 * 4 * APART)


@pytest.mark.parametrize("source", ["load.rows", "copy"])
def test_a_list_that_has_been_made_is_counted_and_not_guessed(client, clock, source):
    pipeline = Pipeline(
        name="planned",
        steps=[
            Step("load", function=lambda count: {"rows": list(range(count))}),
            Step("copy", function=lambda item: item, map_over="load.rows", needs=["load"]),
            Step("plan", agent=agent(), task=f"ITEM-0 {prose(1000)}", needs=["copy"]),
            Step(
                "each",
                agent=agent(),
                task="{{item}}",
                map_over=source,
                needs=["plan"],
                concurrency=1,
            ),
        ],
    )
    few, more = (time_kept(client, clock, pipeline, {"count": count}) for count in (1, 11))

    assert more - few == pytest.approx(1.5 * 10 * 10, rel=0.05)
