"""A resume that changes a map's list, or the failures that a step was told of."""

import random
from collections import Counter

import pytest

from support.pipelines import WAIT, Failing, bare_agent, echo, failure_of, pipeline, tasks_sent
from warmfront import RunContext, Step
from warmfront.orchestrator.pipeline.matching import assigned


def unless(broken, name):
    if name in broken:
        raise ValueError(name)
    return name


def over_changing_list(lists, **fields):
    """Each resume mends one more item of the gate, and so gives the map the next list."""
    return pipeline(
        Step("gate", function=lambda item: 1 / (item >= len(lists) - 1), map_over="n"),
        Step("list", function=lambda: lists.pop(0), needs=["gate"], barrier="best-effort"),
        Step("each", map_over="list", needs=["list"], **fields),
        on_failure="continue",
    )


def test_calls_follow_their_items_when_the_list_changes(client):
    calls, broken = [], {"x"}

    def send(item, index, ctx: RunContext):
        calls.append((item, ctx.call_id))
        return unless(broken, item).upper()

    lists = [list("bxbc"), list("abbx"), list("cxabbb")]
    job = client.submit(over_changing_list(lists, function=send), {"n": [0, 1, 2]})
    failure_of(job)
    seen = list(job.items("each"))
    assert failure_of(job.resume()).result.data == ["A", "B", "B", None]
    assert sorted(item.index for item in job.items("each")) == [0, 1, 2, 3]
    broken.clear()

    assert job.resume().result(WAIT).data == list("CXABBB")
    assert Counter(item for item, _ in calls) == {"a": 1, "b": 3, "c": 1, "x": 3}
    assert Counter(item for item, _ in set(calls)) == {"a": 1, "b": 3, "c": 1, "x": 1}
    seen += job.items("each", after=seen[-1].cursor)
    assert {item.index: item.data for item in seen} == dict(enumerate("CXABBB"))


@pytest.mark.parametrize("opening", ["", "Read with care. " * 80 + "\n"])
def test_an_agents_items_are_not_paid_for_again_when_they_move(client, sim, opening):
    sim.script = echo
    fields = {"agent": bare_agent(), "task": opening + "Do {{item}}"}
    job = client.submit(over_changing_list([["b"], ["a", "b"]], **fields), {"n": [0, 1]})
    failure_of(job)

    assert [text[-4:] for text in job.resume().result(WAIT).data] == ["Do a", "Do b"]
    assert [text[-4:] for text in tasks_sent(sim)] == ["Do b", "Do a"]
    assert job.transcript("each", 1)[-1].text.endswith("Do b")


def test_every_item_gets_a_run_of_its_own_and_takes_a_new_one_only_if_it_must():
    chance, keys, before = random.Random(1), [], []
    for _ in range(200):
        wanted = chance.choices(["", *"abcdef"], k=chance.randint(1, 8))
        offsets, old = assigned(keys, before, wanted), Counter(keys)
        assert len(set(offsets)) == len(wanted)
        keys += [""] * (max(offsets) + 1 - len(keys))
        for offset, key in zip(offsets, wanted, strict=True):
            assert keys[offset] in ("", key)
            keys[offset] = key
        assert all(keys.count(key) == max(old[key], wanted.count(key)) for key in "abcdef")
        before = offsets
        assert assigned(keys, before, wanted) == offsets


@pytest.mark.parametrize("policy", ["fail-fast", "continue"])
def test_a_last_step_hears_of_each_new_failure(client, policy):
    broken, told = {"a", "b"}, []
    desk = pipeline(
        Step("a", function=lambda: unless(broken, "a")),
        Step("b", function=lambda: unless(broken, "b"), needs=["a"]),
        Step(
            "n", function=lambda failures: told.append([*failures]), needs=["b"], barrier="always"
        ),
        on_failure=policy,
    )
    job = client.submit(desk)
    for name in "ab":
        failure_of(job)
        broken.remove(name)
        job.resume()
    job.result(WAIT)
    assert told == [["a"], ["b"], []]


@pytest.mark.parametrize("policy", ["fail-fast", "continue"])
def test_a_step_waits_for_the_failures_that_it_saw_in_other_branches(client, sim, policy):
    sim.script, told = Failing("aside"), []
    last = {"needs": ["b"], "barrier": "always"}
    desk = pipeline(
        Step("a", agent=bare_agent(), task="aside"),
        Step("b", function=lambda: 1),
        Step("n", function=lambda failures: told.append([*failures]), **last),
        Step("ok", function=lambda: "clean", when=lambda failures: not failures, **last),
        on_failure=policy,
    )
    job = client.submit(desk)
    failure_of(job)
    assert failure_of(job.resume()).result.outputs["ok"].status == "skipped"
    sim.script = echo
    assert (job.resume().result(WAIT).data, told) == ("clean", [["a"], []])
