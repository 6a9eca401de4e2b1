"""Function steps."""

import asyncio
import sqlite3
import threading
from collections.abc import Iterator
from datetime import date
from functools import partial

import pytest
from pydantic import BaseModel, ValidationError

from support.pipelines import WAIT, Failing, bare_agent, echo, failure_of, pipeline, statuses
from support.waiting import wait_until
from warmfront import DeadlineExceeded, InvalidRequest, RunContext, Step, tool

clerk = bare_agent()


class Claim(BaseModel):
    usd: float
    day: date = date(2027, 1, 1)


def load(count: int) -> Iterator[Claim]:
    return (Claim(usd=number) for number in range(count))


async def double(item: Claim, index) -> Claim:
    await asyncio.sleep(0)
    return Claim(usd=2 * item.usd, day=item.day.replace(day=index + 1))


def total(twice_over: list[Claim], ctx: RunContext, currency="$"):
    return f"{ctx.deps['name']} owes {currency}{sum(claim.usd for claim in twice_over):g}"


def test_functions_and_agents_pass_typed_values(client, sim):
    sim.script = echo
    desk = pipeline(
        Step("load", function=load),
        Step("twice-over", function=double, map_over="load", needs=["load"]),
        Step("total", function=total, needs=["twice-over"]),
        Step("tell", agent=clerk, task="{{total}} by {{twice-over.2.day}}", needs=["total"]),
    )
    result = client.submit(desk, {"count": "3"}, deps={"name": "Ada"}).result(WAIT)

    assert result.text == "Ada owes $6 by 2027-01-03"
    assert result.outputs["load"].data == [Claim(usd=0), Claim(usd=1), Claim(usd=2)]
    assert result.outputs["twice-over"].data[1] == Claim(usd=2, day=date(2027, 1, 2))
    assert result.outputs["total"].text == result.outputs["total"].data == "Ada owes $6"
    assert result.usage.calls == 1
    plain = client.job(result.job_id).result().outputs["twice-over"].data
    assert plain[1] == {"usd": 2, "day": "2027-01-02"}


def test_what_libraries_return_is_stored_whole(client):
    def rows():
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        found = connection.execute("select 1 as a, 'x' as b").fetchall()
        connection.close()
        return {"rows": found, "long": "é" * 10_000, "none": None}

    result = client.submit(pipeline(Step("rows", function=rows))).result(WAIT)
    assert result.data == {"rows": [{"a": 1, "b": "x"}], "long": "é" * 10_000, "none": None}
    assert len(result.text) > 10_000


def test_a_failure_is_retried_under_one_call_id_and_a_finished_call_never_is(client):
    seen, broken = [], {1}

    def charge(item, ctx: RunContext):
        seen.append((item, ctx.call_id))
        if item in broken:
            raise ConnectionError("No line.")
        return item

    job = client.submit(
        pipeline(Step("charge", function=charge, map_over="n", retries=1)), {"n": [0, 1, 2]}
    )
    error = failure_of(job)
    assert str(error).endswith("Item 1: charge raised ConnectionError: No line.")
    assert error.failure.kind == "function"

    broken.clear()
    assert job.resume().result(WAIT).data == [0, 1, 2]
    assert sorted(item for item, _ in seen) == [0, 1, 1, 1, 2]
    assert len({call for _, call in seen}) == 3


@pytest.mark.parametrize(
    ("value", "output", "said"),
    [
        ({"usd": "much"}, Claim, "does not fit the step's output. usd: Input should be"),
        ({}, {"type": "object", "required": ["usd"]}, "'usd' is a required property"),
        (object(), None, "cannot be stored as JSON"),
        ({"$attachment": {"ref": "another job's"}}, None, "is reserved"),
    ],
)
def test_an_unfit_return_fails_and_is_not_retried(client, value, output, said):
    calls = []
    step = Step("make", function=lambda: calls.append(1) or value, output=output, retries=2)

    assert said in str(failure_of(client.submit(pipeline(step))))
    assert calls == [1]


def test_unfit_arguments_are_named_and_the_function_does_not_run(client):
    job = client.submit(pipeline(Step("load", function=load)), {"count": "many"})
    assert "do not fit load. count: Input should be a valid integer" in str(failure_of(job))


def test_time_outs_stop_a_coroutine_and_leave_a_thread(client):
    released, stopped = threading.Event(), threading.Event()

    async def waits():
        try:
            await asyncio.sleep(WAIT)
        finally:
            stopped.set()

    steps = [
        Step("async", function=waits, timeout_seconds=0.3),
        Step("sync", function=lambda: released.wait(WAIT), timeout_seconds=0.3),
    ]
    error = failure_of(client.submit(pipeline(*steps)), DeadlineExceeded)
    released.set()

    assert set(statuses(error.result).values()) == {"failed"}
    assert stopped.wait(WAIT)


@pytest.mark.parametrize("idempotent", [False, True])
def test_an_interrupted_call_runs_again_only_if_idempotent(open_client, idempotent):
    calls, released = [], threading.Event()

    def pay():
        calls.append(1)
        return len(calls) > 1 or released.wait(WAIT)

    desk = pipeline(Step("pay", function=pay, idempotent=idempotent, retries=2))
    first, second = open_client(shutdown_seconds=0.01), open_client()
    name = first.submit(desk).id
    wait_until(lambda: calls)
    first.close()
    job = second.job(name, desk)
    if not idempotent:
        assert (failure_of(job).failure.kind, len(calls)) == ("interrupted", 1)
        assert (failure_of(job.resume()).failure.kind, len(calls)) == ("interrupted", 1)
        job.resume(repeat_interrupted=True)
    assert (job.result(WAIT).data, len(calls)) == (True, 2)
    released.set()


@pytest.mark.parametrize("policy", ["fail-fast", "continue"])
def test_a_last_step_runs_whatever_failed_and_again_once_that_succeeds(client, sim, policy):
    sim.script = Failing("first")
    told = []

    def notify(failures, second: str, first="nothing"):
        told.append((failures, first, second))

    desk = pipeline(
        Step("first", agent=clerk, task="first"),
        Step("second", agent=clerk, task="second", needs=["first"]),
        Step("notify", function=notify, needs=["second"], barrier="always"),
        on_failure=policy,
    )
    job = client.submit(desk)
    error = failure_of(job)
    assert str(error) == "Step 'first' failed: The model refused to answer."
    assert list(statuses(error.result).values()) == ["failed", "skipped", "succeeded"]

    failure_of(job.resume())
    sim.script = lambda request: "done"
    job.resume().result(WAIT)
    assert told == [
        ({"first": "The model refused to answer."}, "nothing", None),
        ({}, "done", "done"),
    ]


def test_a_last_step_runs_when_the_budget_has_stopped_the_job(client):
    desk = pipeline(
        Step("dear", agent=clerk, task="Think."),
        Step("notify", function=lambda failures: list(failures), needs=["dear"], barrier="always"),
        budget={"usd_per_run": 1e-9},
    )
    error = failure_of(client.submit(desk))
    assert (error.failure.kind, error.result.data) == ("budget", ["dear"])


def test_a_tool_keeps_its_approval_and_shows_its_arguments(client):
    @tool(approval=True)
    def refund(order: int, note: str) -> str:
        return f"{order}: {note}"

    job = client.submit(pipeline(Step("refund", function=refund)), {"order": 7, "note": "late"})
    assert job.wait(WAIT) == "waiting"
    assert job.approvals()[0].task == 'refund(order=7, note="late")'
    job.approve()
    assert job.result(WAIT).text == "7: late"


def test_partials_and_keywords(client):
    def join(sign, **needs):
        return sign.join(f"{name}={value}" for name, value in needs.items())

    a, b = Step("a", function=lambda: 1), Step("b-2", function=lambda: 2)
    last = Step("join", function=partial(join, sign="&"), needs=["a", "b-2"])
    assert client.submit(pipeline(a, b, last)).result(WAIT).text == "a=1&b-2=2"


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (Step("a", function=lambda cuont: 0), "takes 'cuont', which is no input.*mean 'count'"),
        (Step("a", function=lambda load: 0), "uses 'load', so it must list that step in needs"),
        (Step("a", function=lambda: 0, map_over="load", needs=["load"]), "must take item or index"),
        (
            Step("a", agent=clerk, task="{{load.0.eur}}", needs=["load"]),
            "load.0 has no field 'eur'",
        ),
    ],
)
def test_what_a_function_cannot_be_given_is_refused_at_submit(client, step, said):
    with pytest.raises(InvalidRequest, match=said):
        client.submit(pipeline(Step("load", function=load), step), {"count": 1})


@pytest.mark.parametrize(
    "fields",
    [{}, {"agent": clerk}, {"agent": clerk, "function": load}, {"function": load, "task": "Go."}],
)
def test_a_step_has_an_agent_with_a_task_or_a_function(fields):
    with pytest.raises(ValidationError):
        Step("a", **fields)
