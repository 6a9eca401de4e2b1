"""A run that parks leaves its wave."""

import pytest

from support.pipelines import REFUSAL, WAIT, Gate, bare_agent, failure_of, pipeline, statuses
from support.scripts import OPUS
from support.waiting import events_of, wait_until
from warmfront import Step, tool
from warmfront.simulator import Fault, ToolCall


@tool(approval=True)
def refund(order: str) -> str:
    return f"refunded {order}"


clerk, bot = bare_agent(), bare_agent("bot", tools=[refund])
lead = bare_agent("lead", delegates=[bot])


def script(request):
    word, _, order = request.last_text.partition(" ")
    if request.tool_results:
        return request.tool_results[0].text
    if word == "delegate":
        tasks = [{"agent": "bot", "task": task} for task in (f"refund {order}", "look")]
        return ToolCall("delegate", {"tasks": tasks})
    answers = {"refund": ToolCall("refund", {"order": order}), "refuse": REFUSAL}
    return answers.get(word, request.last_text)


def step(name, task, *needs, agent=clerk, **fields):
    return Step(name, agent=agent, task=task, needs=needs, **fields)


@pytest.fixture(autouse=True)
def scripted(sim):
    sim.script = script


@pytest.mark.parametrize(("agent", "task"), [(bot, "refund 7"), (lead, "delegate 7")])
def test_other_branches_go_on_while_a_tool_waits(client, agent, task):
    desk = pipeline(
        step("pay", task, agent=agent),
        step("tell", "told: {{pay}}", "pay"),
        step("a", "a"),
        step("b", "b", "a"),
        step("c", "c", "b"),
    )
    job = client.submit(desk)
    wait_until(lambda: job.snapshot().text == "c")
    assert statuses(job.snapshot())["tell"] == "pending"
    job.approve()

    result = job.result(WAIT)
    assert "refunded 7" in result.outputs["tell"].text
    waves = [event.data for event in events_of(job, "wave.completed")]
    assert waves[0]["parked"] == ["pay"]
    assert sum(wave["usage"]["output"] for wave in waves) == result.usage.output


def test_a_run_that_has_come_back_holds_no_later_wave(client, sim):
    sim.script = gate = Gate("held", lambda r: slow(r) if r.tool_results else script(r))
    slow = Gate(script=script)
    desk = pipeline(
        step("pay", "refund 7", agent=bot),
        step("a", "a"),
        step("b", "held", "a"),
        step("c", "c", "b"),
    )
    job = client.submit(desk)
    gate.wait_for(1)
    job.approve()
    slow.wait_for(1)
    gate.open()
    wait_until(lambda: job.snapshot().text == "c")
    slow.open()

    assert job.result(WAIT).outputs["pay"].text == "refunded 7"


def test_a_long_outage_of_one_step_holds_no_other(client, sim):
    sim.script = lambda r: Fault.rate_limit(600) if r.last_text == "down" else script(r)
    down = step("down", "down", agent=bare_agent(model=OPUS))
    job = client.submit(pipeline(down, step("a", "a"), step("b", "b", "a")))

    wait_until(lambda: job.snapshot().text == "b")
    assert statuses(job.snapshot())["down"] == "running"


def test_waiting_items_lend_their_places_and_queue_to_get_them_back(client, sim):
    slow = Gate(script=script)
    sim.script = lambda r: slow(r) if r.tool_results else script(r)
    pay = step("pay", "refund {{item}}", agent=bot, map_over="orders", concurrency=2)
    job = client.submit(pipeline(pay), {"orders": list(range(7))})
    wait_until(lambda: len(events_of_now(client, job, "run.waiting")) == 7)
    for approval in job.approvals():
        job.approve(approval)
    slow.wait_for(2)
    states = [run.state for run in client.store.runs.records(client.store.runs.of_job(job.id))]
    assert sorted(states) == ["queued"] * 5 + ["running"] * 2
    slow.open()

    assert job.result(WAIT).data == [f"refunded {n}" for n in range(7)]


def test_a_job_that_fails_asks_nobody_and_a_resume_asks_again(client, sim):
    desk = pipeline(step("pay", "refund 7", agent=bot), step("a", "a"), step("b", "refuse", "a"))
    job = client.submit(desk)
    assert str(failure_of(job)) == "Step 'b' failed: The model refused to answer."
    assert client.approvals() == []

    sim.script = lambda r: "Done." if r.last_text == "refuse" else script(r)
    job.resume()
    wait_until(job.approvals)
    job.approve()
    assert job.result(WAIT).outputs["pay"].text == "refunded 7"


def test_a_job_that_fails_lets_a_parked_run_end(client, sim):
    slow, failing = Gate(script=script), Gate("refuse", script)
    sim.script = lambda r: slow(r) if r.tool_results else failing(r)
    desk = pipeline(step("pay", "refund 7", agent=bot), step("a", "a"), step("b", "refuse", "a"))
    job = client.submit(desk)
    failing.wait_for(1)
    job.approve()
    slow.wait_for(1)
    failing.open()
    wait_until(lambda: events_of_now(client, job, "step.failed"))
    slow.open()

    error = failure_of(job)
    assert str(error) == "Step 'b' failed: The model refused to answer."
    assert error.result.outputs["pay"].text == "refunded 7"


def events_of_now(client, job, kind):
    return [event for event in client.store.events.read(job.id) if event.type == kind]
