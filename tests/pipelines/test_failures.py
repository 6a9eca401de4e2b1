import pytest

from support.pipelines import (
    REFUSAL,
    WAIT,
    Failing,
    Gate,
    bare_agent,
    failure_of,
    pipeline,
    statuses,
    tasks_sent,
)
from support.waiting import events_of
from warmfront import DeadlineExceeded, JobCancelled, ProviderError, Step
from warmfront.simulator import Fault


def step(name, *needs, **fields):
    return Step(name, agent=bare_agent(), task=f"do-{name}", needs=needs, **fields)


BRANCHES = [step("bad"), step("good"), step("child", "bad"), step("other", "good")]


@pytest.mark.parametrize(
    ("policy", "child", "other"),
    [("fail-fast", "pending", "pending"), ("continue", "skipped", "succeeded")],
)
def test_a_failed_step_fails_the_job_and_a_resume_runs_the_rest(client, sim, policy, child, other):
    sim.script = script = Failing("do-bad")
    job = client.submit(pipeline(*BRANCHES, on_failure=policy))
    error = failure_of(job)

    assert str(error) == "Step 'bad' failed: The model refused to answer."
    expected = {"bad": "failed", "good": "succeeded", "child": child, "other": other}
    assert statuses(error.result) == expected
    assert error.result.outputs["good"].text == "do-good"

    script.words.clear()
    assert set(statuses(job.resume().result(WAIT)).values()) == {"succeeded"}
    assert len(sim.calls) == 5
    job.resume().result(WAIT)
    assert len(sim.calls) == 5


def test_barriers_count_the_needs_that_succeeded(client, sim):
    sim.script = lambda r: REFUSAL if r.last_text.startswith("do-no") else r.last_text
    desk = pipeline(
        *map(step, ["yes1", "yes2", "no1", "no2"]),
        step("all", "yes1", "no1"),
        step("after-all", "all"),
        step("most", "yes1", "yes2", "no1", barrier="majority"),
        step("half", "yes1", "yes1", "no1", barrier="majority"),
        step("one", "yes1", "no1", "no2", barrier="best-effort"),
        step("none", "no1", "no2", barrier="best-effort"),
        on_failure="continue",
    )
    result = failure_of(client.submit(desk)).result

    ran = [name for name, status in statuses(result).items() if status == "succeeded"]
    assert ran == ["yes1", "yes2", "most", "one"]
    assert result.outputs["none"].failure.message == "It needs no1, no2, which did not succeed."
    told = next(call.request.text for call in sim.calls if call.request.last_text == "do-most")
    assert "Step 'no1' did not succeed" in told


def test_fail_fast_goes_on_where_every_dependant_can_do_without(client, sim):
    sim.script = lambda request: REFUSAL if request.last_text == "do-bad" else "Done."
    desk = pipeline(step("bad"), step("good"), step("sum", "bad", "good", barrier="best-effort"))
    error = failure_of(client.submit(desk))

    assert (error.result.status, error.result.text) == ("failed", "Done.")


def test_retries_are_bounded(client, sim):
    sim.queue(REFUSAL, "Second time.", REFUSAL, REFUSAL, "Too late.")
    job = client.submit(pipeline(step("a", retries=1), step("b", "a", retries=1)))

    assert failure_of(job).result.outputs["a"].text == "Second time."
    assert len(sim.calls) == 4


def test_a_bad_key_stops_the_job_whatever_its_policy(client, sim):
    sim.script = lambda request: Fault.bad_key()
    items = Step("a", agent=bare_agent(), task="{{item}}", map_over="n", concurrency=2, retries=3)
    desk = pipeline(items, step("b", "a", barrier="best-effort"), on_failure="continue")
    job = client.submit(desk, {"n": list(range(50))})

    assert failure_of(job, ProviderError).failure.kind == "credentials"
    assert len(events_of(job, "model.request.failed")) <= 2


def test_a_step_that_times_out_is_retried_and_then_fails(client, sim):
    sim.script = gate = Gate()
    job = client.submit(pipeline(step("slow", timeout_seconds=0.2, retries=1)))
    error = failure_of(job, DeadlineExceeded)
    gate.open()

    assert str(error) == "Step 'slow' failed: The step did not end within 0.2 s."
    assert [event.data["reason"] for event in events_of(job, "run.waiting")] == ["retry"]


def test_a_deadline_stops_the_job(client, sim):
    sim.script = gate = Gate()
    job = client.submit(pipeline(step("slow"), step("next", "slow"), timeout_seconds=0.3))
    result = failure_of(job, DeadlineExceeded).result
    gate.open()

    assert statuses(result) == {"slow": "failed", "next": "pending"}


def test_a_cancelled_wave_keeps_what_it_finished(client, sim):
    sim.script = gate = Gate("do-slow")
    job = client.submit(pipeline(step("quick"), step("slow"), step("last", "quick", "slow")))
    next(event for event in job.events(timeout=WAIT) if event.type == "run.succeeded")
    job.cancel()
    result = failure_of(job, JobCancelled).result
    assert statuses(result) == {"quick": "succeeded", "slow": "failed", "last": "pending"}

    gate.open()
    assert job.resume().result(WAIT).text == "do-last"
    assert tasks_sent(sim).count("do-quick") == 1
    assert not events_of(job, "step.failed")
