"""A tenant, a narrowing, a deadline and a raised cap each reach as far as they should."""

import time

import pytest
from pydantic import BaseModel, Field

from support.scripts import agent, replies
from warmfront import (
    Budget,
    BudgetExceeded,
    DeadlineExceeded,
    InvalidRequest,
    JobFailed,
    Pipeline,
    SessionClosed,
    Step,
    Tool,
)
from warmfront.simulator import Fault, ToolCall


def test_a_tenants_session_refuses_another_tenant(client, sim):
    client.session(agent(), "ticket-7", tenant="acme").send("A secret.").result()
    with pytest.raises(InvalidRequest, match="another tenant's"):
        client.session(agent(), "ticket-7", tenant="globex").send("What did they say?")
    assert len(sim.calls) == len(client.jobs()) == 1


def test_narrowing_reaches_sub_agents(client, sim):
    ran = []
    tools = [Tool(name, function=lambda name=name: ran.append(name)) for name in ("look", "refund")]
    lead = agent(delegates=[agent(name="clerk", tools=tools)])
    delegation = ToolCall("delegate", {"tasks": [{"agent": "clerk", "task": "Go."}]})
    sim.script = replies(delegation, [ToolCall("look", {}), ToolCall("refund", {})])
    client.session(lead, allowed_tools=["look"]).send("Go.").result()
    assert ran == ["look"]


def test_a_job_past_its_deadline_makes_no_call_when_a_worker_comes(cluster, sim):
    client = cluster.client()
    unwatched, watched = (client.run(agent(), "Go.", timeout_seconds=0.1) for _ in range(2))
    time.sleep(0.15)
    with pytest.raises(DeadlineExceeded):
        watched.result(0.1)
    assert client.store.runs.claim(f"{unwatched.id}.0.0", "warmfront") is None
    cluster.start_inner_worker()
    with pytest.raises(DeadlineExceeded):
        unwatched.result(30)
    assert not sim.calls


@pytest.mark.parametrize("cap", ["usd_per_run", "usd_per_day"])
def test_a_resume_raises_only_the_cap_that_stopped_the_job(client, sim, cap):
    first, second = (agent(name=name, budget=Budget(**{cap: 0.01})) for name in ("x", "y"))
    steps = [Step("a", agent=first, task="Go."), Step("b", agent=second, task="Go.", needs=["a"])]
    job = client.submit(Pipeline(name="pair", steps=steps))
    for stopped in "ab":
        with pytest.raises(BudgetExceeded, match=f"Step '{stopped}'"):
            job.result()
        job.resume(budget=Budget(**{cap: 5}))
    assert job.result().status == "succeeded"


def test_a_message_that_was_overtaken_is_not_asked_again(client, sim):
    sim.script = replies(Fault.bad_key())
    chat = client.session(agent())
    first = chat.send("Refund me.")
    with pytest.raises(JobFailed):
        first.result()
    chat.send("Hello?").result()
    with pytest.raises(InvalidRequest, match="has gone on"):
        first.resume()
    assert first.status == "failed"


def test_closing_a_deleted_session_leaves_its_id_free(client, sim):
    chat = client.session(agent(), "ticket-7")
    chat.send("Hello").result()
    chat.delete()
    chat.close()
    with pytest.raises(SessionClosed):
        chat.send("Hello")
    assert client.session(agent(), "ticket-7").send("Hello").result().status == "succeeded"


class Risk(BaseModel):
    name: str
    note: str | None = None


class Verdict(BaseModel):
    worst: Risk | None
    risks: list[Risk]
    hedges: list[str] = Field(default_factory=list)


def test_a_later_step_can_use_the_defaults_of_a_typed_result(client, sim):
    sim.script = replies('{"worst": {"name": "a"}, "risks": [{"name": "b"}]}')
    task = "{{v.hedges}} {{v.worst.note}} {{v.risks.0.note}}"
    steps = [
        Step("v", agent=agent(), task="Go.", output=Verdict),
        Step("w", agent=agent(), task=task, needs=["v"]),
    ]
    client.submit(Pipeline(name="typed", steps=steps)).result()
    assert sim.calls[-1].request.last_text == "[] null null"


@pytest.mark.parametrize("task", ["{{tickers[0]}}", "{{ tickers|upper }}", "{{tickers}"])
def test_an_expression_in_a_template_is_refused(client, task):
    pipeline = Pipeline(name="p", steps=[Step("s", agent=agent(), task=task)])
    with pytest.raises(InvalidRequest, match="is no placeholder"):
        client.submit(pipeline, {"tickers": ["NVDA"]})


def test_a_maps_approval_shows_its_items(client):
    step = Step("s", agent=agent(), task="Refund {{item}}", map_over="orders", approval=True)
    job = client.submit(Pipeline(name="p", steps=[step]), {"orders": [f"A-{n}" for n in range(30)]})
    assert job.wait() == "waiting"
    assert "For each of 30 items, beginning with:\n- A-0\n- A-1\n" in job.approvals()[0].task
