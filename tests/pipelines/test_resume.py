"""A resume runs again what went ahead without a need, and nothing else."""

import random
from collections import Counter

import pytest

from support.pipelines import REFUSAL, WAIT, bare_agent, failure_of, pipeline, statuses
from warmfront import Debate, JobFailed, Loop, Step

clerk = bare_agent()


def step(name, *needs, **fields):
    return Step(name, agent=clerk, task=f"do-{name}", needs=needs, **fields)


def test_what_went_ahead_without_a_need_runs_again_with_what_follows(client, sim):
    asked, broken = Counter(), {"do-bad"}

    def script(request):
        name = request.text.partition("do-")[2].split()[0]
        asked[name] += 1
        return REFUSAL if f"do-{name}" in broken else "Fine."

    sim.script = script
    desk = pipeline(
        step("good"),
        step("bad"),
        step("sum", "good", "bad", barrier="best-effort"),
        step("after", "sum"),
        Debate("argue", agents=[clerk, clerk], rounds=1, task="do-argue", needs=["after"]),
        Loop("loop", steps=[step("inner")], max_rounds=2, needs=["argue"]),
        step("aside", "good"),
    )
    job = client.submit(desk)
    failure_of(job)
    once = {"good": 1, "bad": 1, "sum": 1, "after": 1, "argue": 2, "inner": 2, "aside": 1}
    assert asked == once

    assert list(statuses(failure_of(job.resume()).result).values()).count("succeeded") == 7
    assert asked == once | {"bad": 2}

    broken.clear()
    job.resume().result(WAIT)
    assert asked == once | {"bad": 3, "sum": 2, "after": 2, "argue": 4, "inner": 4}


def test_of_a_map_over_a_map_only_the_new_items_run(client):
    calls, broken = [], {1}
    desk = pipeline(
        Step("a", function=lambda item: 1 / (item not in broken) * item, map_over="n"),
        Step(
            "b",
            function=lambda item: calls.append(item) or item,
            map_over="a",
            needs=["a"],
            barrier="majority",
        ),
        Step("sum", function=lambda b: sum(filter(None, b)), needs=["b"], barrier="majority"),
    )
    job = client.submit(desk, {"n": [1, 2, 3]})
    assert failure_of(job).result.data == 5

    broken.clear()
    assert (job.resume().result(WAIT).data, sorted(calls)) == (6, [1, 2, 3])


def random_pipeline(chance, broken, calls):
    """Each step's output names all that it was computed from."""

    def function(name):
        def compute(item=None, **needs):
            calls[name] += 1
            if name in broken:
                raise ValueError
            return f"{name}{item}{sorted(needs.items())}"

        return compute

    steps = []
    for name in (f"s{n}" for n in range(7)):
        needs = [one.name for one in steps if chance.random() < 0.4]
        fields = {
            "needs": needs,
            "barrier": chance.choice(["all", "majority", "best-effort", "always"]),
        }
        fields["when"] = chance.choice([None, None, None, {"flag": True}, {"flag": False}])
        if chance.random() < 0.25:
            inner = [
                Step(f"{name}a", function=function(name)),
                Step(f"{name}b", function=function(f"{name}b"), needs=[f"{name}a"]),
            ]
            steps.append(Loop(name, steps=inner, max_rounds=2, **fields))
        else:
            steps.append(
                Step(
                    name,
                    function=function(name),
                    map_over=chance.choice([None, None, "n"]),
                    **fields,
                )
            )
    return pipeline(*steps, on_failure=chance.choice(["fail-fast", "continue"]))


@pytest.mark.parametrize("seed", range(2))
def test_a_resumed_job_ends_as_one_that_never_failed(client, seed):
    for chance in (random.Random(f"{seed} {n}") for n in range(6)):
        broken, calls, inputs = set(), Counter(), {"flag": True, "n": [1, 2]}
        desk = random_pipeline(chance, broken, calls)
        clean, clean_calls = client.submit(desk, inputs).result(WAIT), calls.copy()

        calls.clear()
        broken.update(chance.sample(sorted(clean_calls), min(2, len(clean_calls))))
        independent = {s.name for s in desk.steps if not s.needs and s.kind != "loop"} - broken
        job = client.submit(desk, inputs)
        while broken:
            with pytest.raises(JobFailed):
                job.result(WAIT)
            broken.remove(min(broken))
            job.resume()
        result = job.result(WAIT)

        assert statuses(result) == statuses(clean)
        assert [one.text for one in result.outputs.values()] == [
            o.text for o in clean.outputs.values()
        ]
        assert all(calls[name] == clean_calls[name] for name in independent)
