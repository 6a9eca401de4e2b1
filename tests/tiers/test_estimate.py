"""The bill that is foreseen, against the simulator's."""

import pytest
from hypothesis import given, strategies as st

from support.bulk import FLASH, HOUR, documents, mapping, pass_time
from support.scripts import SONNET, agent, prose
from warmfront import CachePolicy, Debate, InvalidRequest, Loop, Pipeline, Step
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.records.batches import Due
from warmfront.shared.tiers import choice, prices, timing


@pytest.mark.parametrize(
    ("model", "instructions", "item", "brief"),
    [
        (SONNET, 1200, 2000, 0),
        (SONNET, 20_000, 100, 0),
        (SONNET, 100, 300, 5000),
        (FLASH, 20_000, 100, 0),
    ],
)
def test_a_map_is_within_15_percent(client, sim, clock, model, instructions, item, brief):
    sim.script, sim.batches.seconds = lambda request: prose(150), 600
    pipeline = mapping(
        model=model, instructions=prose(instructions), pipeline={"brief": prose(brief)}
    )
    inputs, due = documents(20, item), {"finish_within_seconds": 8 * HOUR}
    estimate = client.estimate(pipeline, inputs, output_tokens=150, **due)

    client.submit(pipeline, inputs).result(30)
    clock.advance(900)
    live = sim.usd
    pass_time(client, clock, client.submit(pipeline, inputs, **due))
    assert estimate.usd_now == pytest.approx(live, rel=0.15)
    assert estimate.usd_by_due == pytest.approx(sim.usd - live, rel=0.15)
    assert sim.calls[-1].tier == estimate.steps["each"].tier.replace("live", "standard")
    assert client.estimate(pipeline, inputs).steps["each"].output_tokens == 20 * 150


def test_every_kind_of_step_is_counted_and_each_guess_is_stated(client, sim):
    def look_up() -> str:
        """The record."""

    one, other = agent(name="one", tools=[look_up]), agent(name="other")
    pipeline = Pipeline(
        name="all",
        steps=[
            Step("plan", agent=one, task="Plan {{topic}}", output=list[str]),
            Step("each", agent=other, task="{{item}}", map_over="plan", needs=["plan"]),
            Step("count", function=lambda each: len(each), needs=["each"]),
            Debate(
                "argue",
                agents=[other, agent()],
                task="Argue.",
                needs=["each"],
                judge=agent(name="j"),
            ),
            Loop("polish", steps=[Step("draft", agent=other, task="Draft.")], max_rounds=3),
        ],
    )
    estimate = client.estimate(pipeline, {"topic": "tea"})

    calls = {name: step.calls for name, step in estimate.steps.items()}
    assert calls == {"plan": 4, "each": 25, "argue": 5, "draft": 3}
    assert "each maps over 25 items, which is a guess." in estimate.assumptions
    assert client.estimate(pipeline, {"topic": "tea"}, items={"each": 7}).steps["each"].calls == 7
    assert client.estimate(mapping(), {"items": []}).usd_now == 0
    assert client.estimate(other, "Hi {{there}}").calls == 1
    assert not sim.calls
    with pytest.raises(InvalidRequest, match="Did you mean 'each'"):
        client.estimate(pipeline, {"topic": "tea"}, output_tokens={"eahc": 5})
    with pytest.raises(InvalidRequest, match="topic"):
        client.estimate(pipeline)


def test_a_shorter_time_out_is_the_due_time(client):
    pipeline = mapping(pipeline={"timeout_seconds": 600})
    estimate = client.estimate(pipeline, documents(5), finish_within_seconds=8 * HOUR)

    assert (estimate.steps["each"].tier, estimate.finish_within_seconds) == ("live", 600)
    assert estimate.usd_by_due == estimate.usd_now


tokens = st.integers(0, 200_000)


@given(
    model=st.sampled_from([SONNET, FLASH, "gemini-3.1-pro-preview"]),
    work=st.builds(prices.Work, tokens, tokens, tokens, tokens, st.integers(1, 10**5)),
    hit_rate=st.floats(0, 1),
    left=st.floats(-HOUR, 100 * HOUR),
    live_seconds=st.floats(0, 50 * HOUR),
)
def test_a_choice_is_never_dearer_than_live_and_leaves_time_to_go_live(
    model, work, hit_rate, left, live_seconds
):
    model, slack = CATALOGUE[model], timing.slack(Due(left, 8 * HOUR), 0, live_seconds, 9)
    quote = prices.quote(model, CachePolicy(), work, hit_rate)
    tier = choice.choose(model, quote, slack, {}).tier

    assert 0 <= quote.usd[tier] <= quote.usd["live"]
    if tier != "live" and live_seconds <= left:
        assert getattr(slack, tier) + live_seconds < left


CATALOGUE = Catalogue()
