import pytest

from support.pipelines import (
    REFUSAL,
    WAIT,
    Gate,
    bare_agent,
    failure_of,
    tasks_sent,
    times_paid_for,
)
from support.scripts import prose
from support.waiting import events_of
from warmfront import Budget, BudgetExceeded, Compaction, ContextPolicy, JobCancelled, Tenant, tool
from warmfront.simulator import ToolCall

helper = bare_agent("helper", max_tokens=500)


def lead(*delegates, **fields):
    return bare_agent("lead", delegates=delegates or [helper], max_tokens=5_000, **fields)


def delegation(*tasks, to="helper", **rest):
    return ToolCall("delegate", {"tasks": [{"agent": to, "task": task} for task in tasks], **rest})


def script_for(*calls, child=lambda request: f"did {request.last_text}"):
    """The lead makes these calls, and then repeats what they returned."""

    def script(request):
        if "delegate" not in request.tools:
            return child(request)
        return "\n".join(result.text for result in request.tool_results) or list(calls)

    return script


def test_children_form_a_warmed_wave_and_answer_in_order(client, sim):
    house = prose(3_000, "House")
    team = [
        bare_agent(name, instructions=house, role=f"You cover {name}.") for name in ("tax", "law")
    ]
    tasks = [{"agent": team[n % 2].name, "task": f"part {n}"} for n in range(6)]
    call = ToolCall("delegate", {"tasks": tasks, "context": prose(2_000, "Context")})
    sim.script, sim.prefill_seconds = script_for(call), 0.1
    result = client.run(lead(*team), "Research.").result(WAIT)

    answers = [line for line in result.text.splitlines() if line.startswith("did")]
    assert answers == [f"did part {n}" for n in range(6)]
    assert result.usage.usd == pytest.approx(sim.usd)
    children = sim.calls[1:-1]
    assert sum(call.cache_read < 5_000 for call in children) == 1
    for call in children:
        assert call.request.text.count("You cover") == 1
        assert ("You cover tax." in call.request.text) == (call.request.last_text[-1] in "024")


def test_forty_parents_finish_on_four_slots(open_client, sim):
    client = open_client(concurrency=4)
    parent = lead(bare_agent("helper", instructions=prose(2_000, "House")))
    sim.script = script_for(delegation("a", "b"))
    jobs = [client.run(parent, f"Job {n}.") for n in range(40)]

    assert all("did b" in job.result(WAIT).text for job in jobs)
    assert (len(sim.calls), times_paid_for(sim, 2_000)) == (160, 1)


def test_a_failed_child_is_reported_to_its_parent(client, sim):
    sim.script = script_for(
        delegation("bad", "good"), child=lambda r: REFUSAL if r.last_text == "bad" else "Fine."
    )
    text = client.run(lead(), "Go.").result(WAIT).text

    assert "Failed: The model refused" in text
    assert "Fine." in text


@pytest.mark.parametrize("whose", ["parent", "tenant"])
def test_children_share_the_budget_and_a_resume_runs_those_that_it_stopped(client, sim, whose):
    # Each child spends about 500 tokens, so the ten of them need twice the cap.
    cap = Budget(tokens_per_run=2_500)
    sim.queue(delegation(*(f"part {n}" for n in range(10))))
    sim.script = lambda r: "Done." if r.tool_results else f"did {r.last_text} " + "." * 1_600
    parent = lead().replace(max_tokens=500)
    if whose == "parent":
        job = client.run(parent.replace(budget=cap), "Go.")
    else:
        job = client.run(parent, "Go.", tenant=Tenant("acme", cap))
    failure_of(job, BudgetExceeded)
    assert 1 < len(sim.calls) < 11
    assert sum(call.prompt + call.output for call in sim.calls) <= 2_500

    job.resume(budget=Budget(tokens_per_run=100_000)).result(WAIT)
    assert (sim.calls[-1].request.text.count("did part"), len(sim.calls)) == (10, 12)


def test_a_child_that_passes_its_own_cap_fails_alone(client, sim):
    sim.script = script_for(delegation("a"))
    text = (
        client.run(lead(helper.replace(budget=Budget(tokens_per_run=100))), "Go.").result(WAIT).text
    )

    assert "Failed: The tokens_per_run cap of the run is 100 tokens" in text


def test_a_childs_tool_waits_for_approval_with_no_slot_held(open_client, sim):
    def child(request):
        return request.tool_results[0].text if request.tool_results else ToolCall("pay")

    client = open_client(concurrency=1)
    payer = bare_agent("helper", tools=[tool(name="pay", approval=True)(lambda: "Paid.")])
    sim.script = script_for(delegation("a"), child=child)
    job = client.run(lead(payer), "Go.")
    assert job.wait(WAIT) == "waiting"
    sim.queue("Free.")
    assert client.run(bare_agent(), "Meanwhile.").result(WAIT).text == "Free."
    job.approve()

    assert "Paid." in job.result(WAIT).text


def test_cancel_reaches_the_grandchildren(client, sim):
    def script(request):
        if request.tool_results:
            return request.tool_results[0].text
        calls = {"Go.": delegation("middle", to="lead"), "middle": delegation("leaf 1", "leaf 2")}
        return calls.get(request.last_text, "Leaf done.")

    sim.script = gate = Gate("leaf", script)
    job = client.run(lead(lead()), "Go.")
    gate.wait_for(2)
    job.cancel()
    failure_of(job, JobCancelled)
    assert len(events_of(job, "run.failed")) == 4

    gate.open()
    assert job.resume().result(WAIT).text.count("Leaf done.") == 2
    assert tasks_sent(sim).count("middle") == 1


def test_width_is_limited_within_a_call_and_across_the_calls_of_a_reply(client, sim):
    sim.script = script_for(delegation(*"x" * 51), delegation("a", "b"), delegation(*"y" * 49))
    text = client.run(lead(), "Go.").result(WAIT).text

    assert "bad arguments" in text
    assert "at most 50 tasks" in text
    assert (text.count("did "), len(sim.calls)) == (2, 4)


def test_depth_is_limited():
    chain = helper
    for _ in range(5):
        chain = lead(chain)
    with pytest.raises(ValueError, match="levels of delegation: 6, and the limit is 5"):
        lead(chain)


def test_a_child_keeps_its_objective_through_compaction(client, sim):
    objective, pages, last_seen = "Find the lost invoice 4471.", [], []

    @tool
    def read() -> str:
        pages.append(prose(1_500, f"Page {len(pages)}"))
        return pages[-1]

    def child(request):
        if "Next Steps" in request.last_text:
            headings = [line for line in request.last_text.splitlines() if line.startswith("## ")]
            return "\n".join(f"{heading}\nNothing of note." for heading in headings)
        last_seen[:] = [request.text]
        return ToolCall("read") if len(pages) < 12 else "Found."

    small = ContextPolicy(compaction=Compaction(context_tokens=12_000, keep_recent_messages=2))
    reader = bare_agent("helper", tools=[read], context=small, max_tokens=1_000)
    sim.script = script_for(delegation(objective, context="The ledger is 2026's."), child=child)
    job = client.run(lead(reader), "Go.")

    assert "Found." in job.result(WAIT).text
    assert job.report().by_kind["summary"].calls
    assert "Page 0 rule 00100" not in last_seen[0]
    assert objective in last_seen[0]
    assert "The ledger is 2026's." in last_seen[0]
