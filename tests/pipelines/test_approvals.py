import pytest

from support.pipelines import (
    REFUSAL,
    WAIT,
    bare_agent,
    echo,
    failure_of,
    pipeline,
    statuses,
    tasks_sent,
)
from support.waiting import wait_until
from warmfront import InvalidRequest, JobCancelled, NotFound, Step, tool
from warmfront.simulator import ToolCall

clerk = bare_agent()
PAYOUT = pipeline(
    Step("sum", agent=clerk, task="$40"),
    Step("pay", agent=clerk, task="Pay {{sum}}.", needs=["sum"], approval=True),
)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def bot(sim, refunds):
    @tool(approval=True)
    def refund(order: str) -> str:
        refunds.append(order)
        return f"refunded {order}"

    def script(request):
        said = "; ".join(result.text for result in request.tool_results)
        return said or [ToolCall("refund", {"order": n}) for n in request.last_text.split()]

    sim.script = script
    return bare_agent("bot", tools=[refund])


def test_waiting_tools_and_steps_hold_no_slot(open_client, sim, bot, refunds):
    client = open_client(concurrency=1)
    jobs = [client.run(bot, f"order-{n}") for n in range(3)]
    jobs.append(client.submit(pipeline(Step("go", agent=bot, task="order-3", approval=True))))
    assert [job.wait(WAIT) for job in jobs] == ["waiting"] * 4
    assert (len(client.jobs(status="waiting")), refunds) == (4, [])

    for approval in client.approvals():
        client.job(approval.job).approve(approval)
    assert jobs[3].wait(WAIT) == "waiting"
    jobs[3].approve()

    assert [job.result(WAIT).text for job in jobs] == [f"refunded order-{n}" for n in range(4)]
    assert (len(refunds), client.approvals()) == (4, [])


def test_each_call_is_decided_apart_and_once(client, bot, refunds):
    job = client.run(bot, "small large")
    wait_until(lambda: len(job.approvals()) == 2)
    large, small = sorted(job.approvals(), key=lambda approval: approval.arguments["order"])
    with pytest.raises(InvalidRequest, match="2 approvals pending"):
        job.approve()
    job.reject(large.id, note="Over the limit.")
    with pytest.raises(NotFound, match=large.id):
        job.approve(large)
    job.approve(small)

    said = job.result(WAIT).text
    assert "refunded small" in said
    assert "Over the limit." in said
    assert refunds == ["small"]


def test_a_request_can_wait_for_days(clock, client, bot, refunds):
    job = client.run(bot, "one")
    assert job.wait(WAIT) == "waiting"
    clock.now += 5 * 86_400
    client.run_due()
    job.approve()

    assert (job.result(WAIT).text, refunds) == ("refunded one", ["one"])


def test_a_step_that_times_out_withdraws_its_tools_request(client, bot):
    client.run(bot, "one").wait(WAIT)  # The SDK loads now, and not within the second below.
    hasty = Step("hasty", agent=bot, task="two", timeout_seconds=1)
    patient = Step("patient", agent=clerk, task="three", approval=True)
    job = client.submit(pipeline(hasty, patient, on_failure="continue"))
    wait_until(lambda: job.snapshot().outputs["hasty"].status == "failed")

    assert [approval.step for approval in job.approvals()] == ["patient"]


def test_cancelling_withdraws_the_request_and_resuming_renews_it(client, bot, refunds):
    job = client.run(bot, "one")
    job.wait(WAIT)
    job.cancel()
    assert client.approvals() == []

    assert job.resume().wait(WAIT) == "waiting"
    job.approve()
    assert (job.result(WAIT).text, refunds) == ("refunded one", ["one"])


def test_a_step_shows_its_task_and_a_rejection_fails_it(client, sim):
    sim.script = echo
    job = client.submit(PAYOUT)
    job.wait(WAIT)
    assert [(a.step, a.task) for a in job.approvals()] == [("pay", "Pay $40.")]
    assert statuses(job.snapshot()) == {"sum": "succeeded", "pay": "waiting"}
    job.reject(note="Not today.")
    assert str(failure_of(job)) == "Step 'pay' failed: A person rejected it. Not today."

    assert job.resume().wait(WAIT) == "waiting"
    job.cancel()
    assert statuses(failure_of(job, JobCancelled).result)["pay"] == "pending"
    assert job.resume().wait(WAIT) == "waiting"
    job.approve()
    job.result(WAIT)
    assert tasks_sent(sim) == ["$40", "Pay $40."]


def test_other_branches_go_on_while_a_step_waits(client, sim):
    sim.script = echo
    desk = pipeline(
        *PAYOUT.steps,
        Step("b", agent=clerk, task="b", needs=["sum"]),
        Step("c", agent=clerk, task="c", needs=["b"]),
    )
    job = client.submit(desk)
    wait_until(lambda: job.snapshot().text == "c")
    job.approve()

    assert job.result(WAIT).outputs["pay"].text == "Pay $40."


def test_an_approval_does_not_cover_values_that_a_resume_changed(client, sim):
    failing = {"$9,000", "Pay"}
    sim.script = lambda r: REFUSAL if r.last_text.split()[0] in failing else r.last_text
    pay = Step(
        "pay", agent=clerk, task="Pay {{b}}", needs=["a", "b"], barrier="best-effort", approval=True
    )
    a, b = Step("a", agent=clerk, task="$1"), Step("b", agent=clerk, task="$9,000")
    job = client.submit(pipeline(a, b, pay))
    job.wait(WAIT)
    job.approve()
    failure_of(job)

    sim.script = lambda request: "$9,000"
    assert job.resume().wait(WAIT) == "waiting"
    assert job.approvals()[0].task == "Pay $9,000"
