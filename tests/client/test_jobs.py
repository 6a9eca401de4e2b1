import asyncio
import time

import pytest

from support.pipelines import WAIT, Gate, bare_agent, echo, failure_of, pipeline, tasks_sent
from warmfront import (
    DeadlineExceeded,
    InvalidRequest,
    JobCancelled,
    NotFound,
    Step,
    WaitTimeout,
    tool,
)
from warmfront.simulator import Reply, ToolCall

clerk = bare_agent()


def test_a_result_has_text_usage_and_dollars_and_can_be_found_again(client, sim):
    sim.queue("Fairly.")
    job = client.run(clerk, "Is it dear?")
    result = job.result(WAIT)

    assert (result.text, result.status, result.job_id) == ("Fairly.", "succeeded", job.id)
    assert (result.usage.prompt, result.usage.output) == (sim.calls[0].prompt, sim.calls[0].output)
    assert result.usage.usd == pytest.approx(sim.usd) == client.usage().usd
    assert result.outputs["clerk"].usage == result.usage == job.report().by_kind["step"]
    assert client.job(job.id).result(0) == result
    assert not job.cancel()

    job.delete()
    with pytest.raises(NotFound, match=job.id):
        client.job(job.id)
    assert client.usage() == result.usage


def test_jobs_can_be_awaited_together(client, sim):
    sim.script = gate = Gate()

    async def main():
        jobs = [client.run(clerk, f"task {n}") for n in range(20)]
        with pytest.raises(WaitTimeout):
            await jobs[0].result_async(0.05)
        jobs[0].cancel()
        gate.open()
        return await asyncio.gather(*jobs, return_exceptions=True)

    first, *rest = asyncio.run(main())
    assert isinstance(first, JobCancelled)
    assert [result.text for result in rest] == [f"task {n}" for n in range(1, 20)]


def test_events_are_live_and_can_be_replayed_from_any_point(client, sim):
    text = "All is well. " * 200
    sim.script = gate = Gate(script=lambda request: Reply(text, decode_seconds=0.4))
    job, live = client.run(clerk, "Report."), []
    for event in job.events(timeout=WAIT):
        live.append(event)
        if event.type == "run.started":
            assert job.status == "running"
            gate.open()

    assert (live[0].type, live[-1].type) == ("job.submitted", "job.succeeded")
    assert "".join(event.text for event in live) == text
    assert sum(event.type == "text.delta" for event in live) > 1
    assert list(client.job(job.id).events()) == live
    assert list(job.events(after=live[2].id)) == live[3:]
    with pytest.raises(InvalidRequest, match="not the id of an event"):
        next(job.events(after="yesterday"))


def test_events_can_be_read_in_a_coroutine(client, sim):
    sim.script = lambda request: Reply("Streamed.", prefill_seconds=0.1)
    job = client.run(clerk, "Report.")

    async def read():
        return [event async for event in job.events_async(timeout=WAIT)]

    assert asyncio.run(read()) == list(job.events())
    assert job.result(0).text == "Streamed."


def test_a_wait_that_times_out_leaves_the_job_running(client, sim):
    sim.script = gate = Gate()
    job = client.run(clerk, "Slowly.")
    for wait in (job.result, job.wait, lambda seconds: list(job.events(timeout=seconds))):
        with pytest.raises(WaitTimeout, match=r"still running after 0\.05 s"):
            wait(0.05)
    gate.open()
    assert job.wait(WAIT) == "succeeded"


def test_a_cancelled_or_overdue_job_says_so_and_can_be_resumed(client, sim):
    sim.script = gate = Gate()
    cancelled = client.run(clerk, "one")
    gate.wait_for(1)
    assert cancelled.cancel()
    assert failure_of(cancelled, JobCancelled).result.status == "cancelled"
    overdue = client.run(clerk, "two", timeout_seconds=0.2)
    assert "0.2 s" in str(failure_of(overdue, DeadlineExceeded))

    gate.open()
    assert cancelled.resume().result(WAIT).text == "one"
    assert client.run(clerk, "three", timeout_seconds=WAIT).result(WAIT).text == "three"


def test_an_idempotency_key_returns_the_first_job(client, sim):
    sim.script = echo
    first, again = (client.run(clerk, "Pay.", idempotency_key="order-7") for _ in range(2))
    other = client.run(clerk, "Pay.", idempotency_key="order-7", tenant="acme")
    desk = pipeline(Step("only", agent=clerk, task="{{a}} {{b}}"))
    submitted = client.submit(desk, {"a": 1, "b": 2}, idempotency_key="night")
    submitted.result(WAIT)

    assert again.id == first.id != other.id
    assert client.submit(desk, {"b": 2, "a": 1}, idempotency_key="night").id == submitted.id
    assert again.result(WAIT).text == other.result(WAIT).text
    assert sorted(tasks_sent(sim)) == ["1 2", "Pay.", "Pay."]
    with pytest.raises(InvalidRequest, match=f"belongs to job {submitted.id}"):
        client.submit(desk, {"a": 1, "b": 3}, idempotency_key="night")


def test_a_refused_repeat_does_not_change_the_first_jobs_functions(client, sim):
    def payer(account):
        return bare_agent(tools=[tool(name="pay", approval=True)(lambda: account)])

    sim.script = lambda r: r.tool_results[0].text if r.tool_results else ToolCall("pay")
    job = client.run(payer("first"), "Pay.", idempotency_key="k")
    assert job.wait(WAIT) == "waiting"
    with pytest.raises(InvalidRequest):
        client.run(payer("second"), "Pay more.", idempotency_key="k")

    job.approve()
    assert job.result(WAIT).text == "first"


def test_jobs_are_listed_by_status_tenant_and_labels(client, sim):
    jobs = []
    for tenant, team in [("acme", "red"), ("acme", "blue"), ("bolt", "red")]:
        jobs.append(client.run(clerk, "Go.", tenant=tenant, labels={"team": team}))
        jobs[-1].result(WAIT)
        time.sleep(0.002)

    def listed(**filters):
        return [record.id for record in client.jobs(**filters)]

    assert listed() == listed(status="succeeded") == [job.id for job in reversed(jobs)]
    assert listed(tenant="acme", labels={"team": "red"}) == [jobs[0].id]
    assert listed(limit=1, offset=1) == [jobs[1].id]
    assert listed(status="failed") == []
    assert client.usage(tenant="bolt") == jobs[2].info().usage
    assert client.usage(tenant="acme").calls == 2


def test_a_mistaken_request_is_refused_with_its_cause(client):
    desk = pipeline(Step("only", agent=clerk, task="Go."))
    for mistake, cause in [
        (lambda: client.run(clerk, "  "), "empty"),
        (lambda: client.run(clerk, 7), "A message is text"),
        (lambda: client.run(desk, "Go."), "Use submit"),
        (lambda: client.run(clerk, "Go.", tennant="acme"), "Did you mean 'tenant'"),
        (lambda: client.run(clerk, "Go.", labels={"team": 7}), "labels"),
        (lambda: client.session(clerk, chanel="web"), "Did you mean 'channel'"),
        (lambda: client.session(id="ticket").send("Hello."), "with an agent"),
        (lambda: client.submit(clerk), "Use run"),
        (lambda: client.submit(desk, "NVDA"), "a mapping"),
        (lambda: client.submit(desk, {"file": object()}), "cannot be stored as JSON"),
        (lambda: client.jobs(status="done"), "succeeded"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            mistake()
    assert client.jobs() == []
