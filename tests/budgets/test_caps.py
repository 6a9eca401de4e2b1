from datetime import UTC, datetime

import pytest

from support.pipelines import WAIT, Gate, bare_agent, failure_of, pipeline, statuses
from support.scripts import prose
from support.waiting import events_of, wait_until
from warmfront import Budget, BudgetExceeded, Step, Tenant
from warmfront.simulator import ToolCall

# Each call costs a little over a cent, and reserves about as much.
ANSWER = "word" * 1_000
spender = bare_agent("spender", max_tokens=1_000, budget=Budget.unlimited())


@pytest.fixture(autouse=True)
def long_answers(sim):
    sim.script = lambda request: ANSWER


def chain(length, one=spender, **fields):
    steps = [
        Step(f"s{n}", agent=one, task="Go.", needs=[f"s{n - 1}"] * bool(n)) for n in range(length)
    ]
    return pipeline(*steps, **fields)


@pytest.mark.parametrize("mode", ["embedded", "two workers"])
def test_forty_runs_at_once_never_pass_one_cap(request, sim, mode):
    if mode == "embedded":
        clients = [request.getfixturevalue("client")]
    else:
        cluster = request.getfixturevalue("cluster")
        # With no key for Gemini, the workers start without loading its SDK.
        cluster.start_workers(2, WARMFRONT_CONCURRENCY="20", GEMINI_API_KEY="")
        clients = [cluster.client(), cluster.client()]
    capped = spender.replace(budget=Budget(usd_per_hour=0.10))
    sim.script = gate = Gate(script=lambda request: ANSWER)
    jobs = [clients[n % len(clients)].run(capped, f"Run {n}.") for n in range(40)]
    gate.wait_for(5)
    gate.open()

    outcomes = [job.wait(WAIT) for job in jobs]
    assert outcomes.count("succeeded") == len(sim.calls) == 9
    assert clients[0].usage().usd == pytest.approx(sim.usd)
    assert sim.usd <= 0.10
    failure_of(jobs[outcomes.index("failed")], BudgetExceeded)
    assert {use.reserved_usd for use in clients[0].budgets()} == {0}


def test_a_call_that_only_reservations_block_waits_for_them(client, sim):
    sim.script = gate = Gate()
    capped = spender.replace(budget=Budget(usd_per_hour=0.015))
    jobs = [client.run(capped, f"Run {n}.") for n in range(3)]
    use = wait_until(lambda: gate.held and [u for u in client.budgets() if u.scope == "agent"])[0]
    assert (use.spent["usd_per_hour"], len(gate.held)) == (0, 1)
    assert 0.01 < use.reserved_usd < 0.015

    gate.open()
    assert [job.wait(WAIT) for job in jobs] == ["succeeded"] * 3


@pytest.mark.parametrize(("cap", "seconds"), [("usd_per_hour", 3600), ("usd_per_day", 86_400)])
def test_the_error_says_which_cap_how_much_and_when_it_frees(clock, client, sim, cap, seconds):
    capped = spender.replace(budget=Budget(**{cap: 0.025}))
    began = clock.now
    for _ in range(2):
        client.run(capped, "Go.").result(WAIT)
        clock.now += 600
    job = client.run(capped, "Go.")
    error = failure_of(job, BudgetExceeded)

    frees_at = error.failure.details["frees_at"]
    assert 0 < frees_at - (began + seconds) <= 60
    assert f"{cap} cap of agent 'spender' is $0.0250, with ${sim.usd:.4f} used" in str(error)
    assert f"frees at {datetime.fromtimestamp(frees_at, UTC):%Y-%m-%d %H:%M} UTC" in str(error)

    clock.now = frees_at - 1
    failure_of(job.resume(), BudgetExceeded)
    clock.now = frees_at
    job.resume().result(WAIT)
    failure_of(client.run(capped, "The second call is still in the window."), BudgetExceeded)


def test_a_runs_cap_stops_its_loop_and_a_larger_one_lets_it_go_on(client, sim):
    def look(n: int) -> str:
        return f"see{n}" * 500

    sim.script = lambda r: ToolCall("look", {"n": r.step}) if r.step < 8 else "Done."
    looker = bare_agent(tools=[look], max_tokens=100, budget=Budget(tokens_per_run=3_000))
    job = client.run(looker, "Look around.")
    error = failure_of(job, BudgetExceeded)
    assert "tokens_per_run cap of the run is 3,000 tokens" in str(error)
    assert "Waiting will not free enough" in str(error)
    assert error.failure.details["used"] <= 3_000

    assert job.resume(budget=Budget(tokens_per_run=50_000)).result(WAIT).text == "Done."
    assert len(sim.calls) == 9


def test_a_resume_changes_only_the_cap_that_stopped_the_job(client, sim):
    modest = spender.replace(budget=Budget(usd_per_run=0.001))
    desk = chain(3, modest, budget=Budget(usd_per_run=0.028))
    job = client.submit(desk)
    assert failure_of(job, BudgetExceeded).failure.details["scope"] == "run"

    error = failure_of(job.resume(budget=Budget(usd_per_run=1)), BudgetExceeded)
    assert (error.failure.details["scope"], error.failure.details["limit"]) == ("job", 0.028)
    assert list(statuses(error.result).values()) == ["succeeded", "succeeded", "failed"]

    job.resume(budget=Budget(usd_per_run=0.1)).result(WAIT)
    assert len(sim.calls) == 3


def test_a_resume_can_add_a_cap_or_lift_them_all(client, sim):
    sim.script = gate = Gate(script=lambda request: ANSWER)
    job = client.submit(chain(2))
    job.cancel()
    gate.open()
    error = failure_of(job.resume(budget=Budget(usd_per_day=0.001)), BudgetExceeded)
    assert "usd_per_day cap of pipeline 'desk'" in str(error)

    assert job.resume(budget=Budget.unlimited()).wait(WAIT) == "succeeded"


def test_token_caps_count_a_cache_read_at_its_share_of_the_price(client, sim):
    chat = client.session(spender.replace(instructions=prose(10_000, "House")))
    for _ in range(2):
        chat.send("Go.").result(WAIT)

    prices, usage = sim.models[spender.model].prices, chat.usage()
    unpaid = usage.cache_read * (1 - prices.cache_read / prices.input)
    assert usage.cache_read > 10_000
    (use,) = (use for use in client.budgets() if use.scope == "agent")
    assert use.spent["tokens_per_day"] == pytest.approx(usage.prompt + usage.output - unpaid, abs=1)


def test_the_defaults_cap_an_agent_and_nothing_else(client):
    dollars = Budget(usd_per_day=5)
    desk = chain(1, bare_agent("plain", budget=dollars), budget=dollars)
    client.submit(desk, tenant=Tenant("acme", dollars)).result(WAIT)

    stated = {"usd_per_day": 5}
    assert {use.scope: use.caps for use in client.budgets()} == {
        "default": {"tokens_per_hour": 10_000_000, "tokens_per_day": 100_000_000},
        "agent": stated,
        "pipeline": stated,
        "tenant": stated,
        "deployment": {},
    }
    assert client.usage(agent="plain") == client.usage()


@pytest.mark.parametrize("cap", ["tokens_per_hour", "tokens_per_day"])
def test_the_callback_starts_no_wave_once_a_window_is_full(client, sim, cap):
    client.run(spender, "Go.").result(WAIT)
    capped = spender.replace(budget=Budget(**{cap: 1_000}))
    first = Step("first", agent=bare_agent("other"), task="Go.")
    job = client.submit(pipeline(first, Step("second", agent=capped, task="Go.", needs=["first"])))
    error = failure_of(job, BudgetExceeded)

    assert statuses(error.result) == {"first": "succeeded", "second": "pending"}
    assert len(events_of(job, "wave.started")) == 1
    job.resume(budget=Budget(**{cap: 10_000})).result(WAIT)
    assert len(sim.calls) == 3


def test_a_map_stops_at_its_cap_and_resumes(client, sim):
    each = Step(
        "each", agent=spender, task="{{item}}", map_over="n", concurrency=3, max_failed_items=99
    )
    job = client.submit(pipeline(each, budget=Budget(usd_per_run=0.05)), {"n": list(range(12))})
    assert failure_of(job, BudgetExceeded).result.data.count(ANSWER) == len(sim.calls) == 4

    assert job.resume(budget=Budget(usd_per_run=1)).result(WAIT).data == [ANSWER] * 12
    assert len(sim.calls) == 12


def test_a_tenant_is_capped_and_reported_apart(client, sim):
    acme, bolt = (Tenant(name, Budget(usd_per_day=0.015)) for name in ("acme", "bolt"))
    client.session(spender, tenant=acme).send("Go.").result(WAIT)
    error = failure_of(client.submit(chain(1), tenant=acme), BudgetExceeded)
    client.run(spender, "Go.", tenant=bolt).result(WAIT)

    assert "cap of tenant 'acme'" in str(error)
    assert client.usage(tenant="acme").usd == pytest.approx(sim.usd / 2)
    spent = {use.name: use.spent["usd_per_day"] for use in client.budgets()}
    assert (spent["acme"], spent["all"]) == pytest.approx((sim.usd / 2, sim.usd))


def test_only_the_setting_raises_the_deployments_cap(open_client):
    client = open_client(budget=Budget(usd_per_day=0.005))
    job = client.run(spender, "Go.")
    assert "raise WARMFRONT_BUDGET" in str(failure_of(job, BudgetExceeded))
    failure_of(job.resume(budget=Budget.unlimited()), BudgetExceeded)
    client.close()

    richer = open_client(budget=Budget(usd_per_day=1))
    assert richer.job(job.id).resume().wait(WAIT) == "succeeded"
