"""`when`, for steps and for items."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel

from support.pipelines import WAIT, bare_agent, echo, failure_of, pipeline, statuses, tasks_sent
from warmfront import Debate, InvalidRequest, Step

clerk = bare_agent()


class Payer(BaseModel):
    vip: bool = False


class Verdict(BaseModel):
    kind: Literal["small", "large"]
    payer: Payer | None = None


def step(name, *needs, **fields):
    return Step(name, agent=clerk, needs=needs, **{"task": f"do-{name}", **fields})


TRIAGE = step("triage", task="{{verdict}}", output=Verdict)


@pytest.fixture(autouse=True)
def echoing(sim):
    sim.script = echo


def test_a_branch_not_taken_is_skipped_and_a_join_runs_with_the_rest(client, sim):
    desk = pipeline(
        TRIAGE,
        step("small", "triage", when={"triage.kind": "small"}),
        step("large", "triage", when={"triage.kind": "large"}),
        step("vip", "triage", when={"triage.payer.vip": True}),
        step("after-large", "large"),
        step("join", "small", "after-large"),
        Step("save", function=lambda small, large: [small, large], needs=["small", "large"]),
        Debate("argue", agents=[clerk, clerk], task="Why?", needs=["large", "vip"]),
    )
    result = client.submit(desk, {"verdict": {"kind": "small"}}).result(WAIT)

    skipped = [name for name, status in statuses(result).items() if status == "skipped"]
    assert skipped == ["large", "vip", "after-large", "argue"]
    assert (result.data, result.outputs["large"].failure) == (["do-small", None], None)
    joined = sim.calls[-1].request.text
    assert "do-small" in joined and "large" not in joined


def test_items_are_routed_and_keep_their_places(client, sim):
    def is_odd(index):
        return index % 2

    desk = pipeline(
        step("sort", task="{{item}}", map_over="claims", output=Verdict),
        step("big", "sort", task="big {{index}}", map_over="sort", when={"item.kind": "large"}),
        Step("shout", function=lambda item: item.upper(), map_over="big", needs=["big"]),
        Step(
            "odd", function=lambda item: item["kind"], map_over="sort", needs=["sort"], when=is_odd
        ),
        step("none", task="{{item.absent}}", map_over="claims", when={"item.kind": ["a", "b"]}),
    )
    claims = [{"kind": kind} for kind in ("large", "small", "large")]
    outputs = client.submit(desk, {"claims": claims}).result(WAIT).outputs

    assert outputs["shout"].data == ["BIG 0", None, "BIG 2"]
    assert [item.status for item in outputs["shout"].items] == ["succeeded", "skipped", "succeeded"]
    assert (outputs["odd"].data, outputs["none"].data) == ([None, "small", None], [None] * 3)
    assert len(sim.calls) == 5


@pytest.mark.parametrize(
    ("value", "wanted", "holds"),
    [
        ("yes\n", "yes", True),
        ("TRUE", True, True),
        (1, True, False),
        (2.0, [1, 2], True),
        ([1, 2], [1, 2], True),
        ({"a": 1, "b": 2}, {"a": 1}, True),
        (None, None, True),
        ("", None, False),
    ],
)
def test_what_matches(client, value, wanted, holds):
    desk = pipeline(Step("a", function=lambda: "ran", when={"value": wanted}))
    assert bool(client.submit(desk, {"value": value}).result(WAIT).text) == holds


def test_a_condition_that_raises_fails_its_step_until_a_resume(client, sim):
    limits = {}

    async def is_large(triage: Verdict):
        return triage.kind == limits["kind"]

    desk = pipeline(TRIAGE, step("a", "triage", when=is_large, approval=True))
    job = client.submit(desk, {"verdict": {"kind": "small"}})
    assert str(failure_of(job)) == "Step 'a' failed: is_large raised KeyError: 'kind'"

    limits["kind"] = "large"
    assert statuses(job.resume().result(WAIT))["a"] == "skipped"
    assert tasks_sent(sim) == [json.dumps({"kind": "small"})]


@pytest.mark.parametrize(
    ("when", "fields", "said"),
    [
        ({"triage.knd": "small"}, {}, "triage has no field 'knd'. Did you mean 'kind'"),
        ({"triage.payer.vp": True}, {}, "triage.payer has no field 'vp'"),
        ({"triage.kind.size": 1}, {}, "triage.kind has no field 'size'"),
        ({"triage.kind": "Large"}, {}, "can never be \"Large\". Did you mean 'large'"),
        ({"triage.payer.vip": "yes"}, {}, 'triage.payer.vip can never be "yes"'),
        ({"trige.kind": "small"}, {}, "'trige' is missing. Did you mean 'triage'"),
        ({"other.kind": "small"}, {}, "it must list that step in needs"),
        ({"plain.kind": "small"}, {}, "'plain' has no output type"),
        ({"item.kind": "small"}, {}, "'item' is missing"),
        ({"sort.kind": "small"}, {}, "the output of a map is a list"),
        ({"item.knd": "small"}, {"map_over": "sort"}, "item has no field 'knd'"),
        ({"item.knd": "small"}, {"map_over": "claims"}, "item has no field 'knd'"),
    ],
)
def test_a_path_that_cannot_exist_is_refused_by_name(client, when, fields, said):
    sort = step("sort", task="{{item}}", map_over="claims", output=Verdict)
    task = "{{index}}" if fields else "Go."
    last = step("last", "triage", "plain", "sort", when=when, task=task, **fields)
    desk = pipeline(TRIAGE, step("plain"), step("other"), sort, last)
    with pytest.raises(InvalidRequest, match=f"Step 'last': .*{said}"):
        client.submit(desk, {"verdict": "", "claims": [{"kind": "small"}]})


@pytest.mark.parametrize("usd", [None, "many"])
def test_a_condition_that_fails_on_one_item_fails_only_that_item(client, usd):
    def is_large(item: dict[str, int | None]):
        return item["usd"] > 5

    def submit(**fields):
        each = Step("each", function=lambda index: index, map_over="rows", when=is_large, **fields)
        return client.submit(pipeline(each), {"rows": [{"usd": 5}, {"usd": usd}, {"usd": 7}]})

    items = submit(max_failed_items=1).result(WAIT).outputs["each"].items
    assert [item.status for item in items] == ["skipped", "failed", "succeeded"]
    assert "is_large" in items[1].failure.message
    error = failure_of(submit())
    assert "1 of 3 items did not succeed. Item 1: " in str(error)
    assert error.result.data == [None, None, 2]
