import json

import pytest
from pydantic import BaseModel

from support.pipelines import (
    WAIT,
    Failing,
    Gate,
    bare_agent,
    echo,
    failure_of,
    pipeline,
    statuses,
    tasks_sent,
    times_paid_for,
)
from support.scripts import prose
from warmfront import JobCancelled, Step

clerk = bare_agent()
RUBRIC = prose(3_000, "Rubric")


class Topics(BaseModel):
    topics: list[str]


def each(name="each", task="{{item}}", over="docs", **fields):
    return Step(name, **{"agent": clerk, "task": task, "map_over": over, **fields})


def test_items_run_with_bounded_concurrency_and_keep_their_order(client, sim):
    sim.script = gate = Gate()
    docs = [{"title": f"doc {n} {{{{index}}}}"} for n in range(20)]
    desk = pipeline(each(task="{{index}}={{item.title}}", concurrency=3))
    job = client.submit(desk, {"docs": docs})
    gate.wait_for(3)
    started = client.store.runs.records(client.store.runs.of_job(job.id))
    assert sum(run.state != "new" for run in started) == 3
    assert job.snapshot().outputs["each"].status == "running"
    gate.open()

    result = job.result(WAIT)
    expected = [f"{n}={doc['title']}" for n, doc in enumerate(docs)]
    assert result.data == json.loads(result.text) == expected
    assert [item.text for item in result.outputs["each"].items] == expected


PLACES = {
    "instructions": {"agent": bare_agent(instructions=RUBRIC)},
    "role": {"agent": bare_agent(instructions="Be fair.", role=RUBRIC)},
    "input": {"task": "Apply {{rubric}} to {{item}}"},
    "task": {"task": RUBRIC + "\nDocument: {{item}}"},
    "task of one line": {"task": RUBRIC.replace("\n", " ") + " {{item}}"},
}


@pytest.mark.parametrize("place", PLACES)
def test_the_rubric_is_paid_for_once_wherever_it_stands(client, sim, place):
    sim.prefill_seconds = 0.05
    inputs = {"docs": [f"doc-{n}" for n in range(10)], "rubric": RUBRIC}
    client.submit(pipeline(each(**PLACES[place], concurrency=5)), inputs).result(WAIT)

    assert (len(sim.calls), times_paid_for(sim, 3_000)) == (10, 1)
    assert sum(bool(call.cache_write_5m + call.cache_write_1h) for call in sim.calls) == 1
    for call in sim.calls:
        assert call.request.text.count("Rubric 7 ") == call.request.text.count("doc-") == 1


@pytest.mark.parametrize("topics", [["tax", "debt"], []])
def test_a_map_over_an_earlier_step_feeds_a_later_one(client, sim, topics):
    sim.queue(json.dumps({"topics": topics}))
    sim.script = echo
    desk = pipeline(
        Step("plan", agent=clerk, output=Topics, task="Plan."),
        each(task="on {{item}}", over="plan.topics", needs=["plan"]),
        Step("sum", agent=clerk, task="{{each}}", needs=["each"]),
    )
    result = client.submit(desk).result(WAIT)

    assert json.loads(result.text) == result.outputs["each"].data == [f"on {t}" for t in topics]


def test_an_item_that_fails_leaves_the_others_and_a_resume_runs_only_it(client, sim):
    sim.script = script = Failing("doc-2", "doc-5")
    job = client.submit(pipeline(each(concurrency=2)), {"docs": [f"doc-{n}" for n in range(7)]})
    error = failure_of(job)

    assert "Step 'each' failed: 2 of 7 items did not succeed. Item 2: " in str(error)
    output = error.result.outputs["each"]
    assert output.data == ["doc-0", "doc-1", None, "doc-3", "doc-4", None, "doc-6"]
    assert output.items[5].failure.kind == "refused"

    script.words.clear()
    assert None not in job.resume().result(WAIT).data
    assert len(sim.calls) == 9


def test_a_cancelled_map_resumes_where_it_was(client, sim):
    sim.script = gate = Gate("slow")
    docs = ["a", "b", "slow c", "slow d", "e", "f"]
    job = client.submit(pipeline(each(concurrency=2, max_failed_items=1)), {"docs": docs})
    gate.wait_for(2)
    job.cancel()
    assert failure_of(job, JobCancelled).result.data == ["a", "b", None, None, None, None]

    gate.open()
    assert job.resume().result(WAIT).data == docs
    assert sorted(task for task in tasks_sent(sim) if "slow" not in task) == ["a", "b", "e", "f"]


def two_maps(**first):
    second = each("second", "again {{item}}", "first", needs=["first"], barrier="best-effort")
    return pipeline(each("first", **first), second)


def test_a_map_over_a_map_keeps_places_and_a_resume_fills_the_gaps(client, sim):
    def repeat_task(request):
        """After a refusal, the task is no longer the last text."""
        return next(line for line in request.user_text.splitlines() if "doc-" in line)

    sim.script = script = Failing("doc-b", script=repeat_task)
    job = client.submit(two_maps(), {"docs": ["doc-a", "doc-b", "doc-c"]})
    result = failure_of(job).result
    assert result.data == ["again doc-a", None, "again doc-c"]

    script.words.clear()
    assert job.resume().result(WAIT).data == ["again doc-a", "again doc-b", "again doc-c"]
    assert len(sim.calls) == 7


def test_a_map_may_be_allowed_some_failures(client, sim):
    sim.script = Failing("bad")
    result = client.submit(two_maps(max_failed_items=1), {"docs": ["bad", "fine"]}).result(WAIT)
    assert result.data == [None, "again fine"]
    assert result.outputs["first"].items[0].failure.kind == "refused"

    job = client.submit(two_maps(max_failed_items=1), {"docs": ["bad", "bad too"]})
    assert statuses(failure_of(job).result) == {"first": "failed", "second": "skipped"}


def test_an_output_that_is_no_list_fails_the_map_by_name(client, sim):
    sim.queue('{"topics": "tax"}')
    plan = Step("plan", agent=clerk, output={"type": "object"}, task="Plan.")
    error = failure_of(client.submit(pipeline(plan, each(over="plan.topics", needs=["plan"]))))

    assert "Step 'each' failed: map_over needs a list, and 'plan.topics' is not" in str(error)
    assert error.result.outputs["plan"].data == {"topics": "tax"}
