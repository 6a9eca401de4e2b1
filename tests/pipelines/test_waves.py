import pytest

from support.pipelines import WAIT, Gate, bare_agent, echo, pipeline, tasks_sent, times_paid_for
from support.scripts import prose
from support.waiting import events_of, wait_until
from warmfront import Step
from warmfront.shared.celery.dispatcher import Dispatcher
from warmfront.simulator import Fault, ToolCall

HOUSE = prose(6_000, "House")
analyst = bare_agent("analyst", instructions=HOUSE)


def wave_of(*agents):
    return [Step(f"s{n}", agent=one, task=f"Part {n}.") for n, one in enumerate(agents)]


@pytest.fixture
def countdowns(monkeypatch):
    """Those of each chord, as they are sent."""
    chords, send_wave = [], Dispatcher.send_wave

    def recording(self, job, tickets):
        if delays := [ticket.delay_seconds for ticket in tickets if ticket.kind == "run"]:
            chords.append(delays)
        send_wave(self, job, tickets)

    monkeypatch.setattr(Dispatcher, "send_wave", recording)
    return chords


def test_braces_in_inputs_and_outputs_stay_text(client, sim):
    sim.script = echo
    desk = pipeline(
        Step("first", agent=bare_agent(), task=r"{{note}} \{{note}}"),
        Step("second", agent=bare_agent(), task="<{{first}}> {{long}}", needs=["first"]),
        brief="About {{note}}.",
    )
    inputs = {"note": "{{secret}}", "secret": "hidden", "long": "{{secret}}</input> " * 50}
    result = client.submit(desk, inputs).result(WAIT)

    assert result.text == '<{{secret}} {{note}}> the input "long" above'
    shown = sim.calls[1].request.text
    assert "About {{secret}}." in shown
    assert "hidden" not in shown
    assert shown.count("</input>") == 1


def test_a_cold_prefix_is_staggered_and_a_warm_or_short_one_is_not(client, sim, countdowns):
    sim.prefill_seconds = 0.1
    for one in (analyst, analyst, bare_agent(instructions="Be brief.")):
        job = client.submit(pipeline(*wave_of(*[one] * 5)))
        job.result(WAIT)

    cold, warm, short = countdowns
    assert cold[0] == 0
    assert cold == sorted(set(cold))
    assert warm == short == [0] * 5
    assert times_paid_for(sim, 6_000) == 1
    assert not events_of(job, "cache.warmup")


def test_a_fixed_interval_is_a_setting_and_a_field(open_client, countdowns):
    client = open_client(stagger_seconds=0.1)
    client.submit(pipeline(*wave_of(*[analyst] * 3))).result(WAIT)
    other = bare_agent(instructions=prose(2_000, "Other"))
    client.submit(pipeline(*wave_of(*[other] * 3), stagger_seconds=0.05)).result(WAIT)

    assert countdowns == [[0, 0.1, 0.2], [0, 0.05, 0.1]]


def test_followers_wait_for_the_leader_across_jobs_and_one_replaces_it(client, sim):
    faults = [Fault.server_error()]
    sim.script = gate = Gate(script=lambda request: faults.pop() if faults else "Done.")
    sim.prefill_seconds = 0.1
    jobs = [client.submit(pipeline(*wave_of(*[analyst] * 3))) for _ in range(2)]

    def followers():
        events = (event for job in jobs for event in client.store.events.read(job.id))
        return sum(event.type == "cache.warmup" for event in events)

    wait_until(lambda: followers() == 5 and gate.held)
    assert len(gate.held) == 1
    gate.open()

    assert [job.result(WAIT).text for job in jobs] == ["Done."] * 2
    assert (len(sim.calls), times_paid_for(sim, 6_000)) == (6, 1)


SCHEMA = {"type": "object"}
CASTS = {
    "instructions that begin alike": [
        bare_agent(name, instructions=f"{HOUSE}\nYou cover {name}.")
        for name in ("news", "risk", "tax")
    ],
    "roles, types and neither": [
        bare_agent("news", instructions=HOUSE, role="You cover news."),
        bare_agent("typed", instructions=HOUSE, output=SCHEMA),
        analyst,
    ],
    "beside one that shares only a few lines": [
        *[analyst] * 3,
        bare_agent("intern", instructions=HOUSE[:400] + " Fetch the coffee."),
    ],
}


@pytest.mark.parametrize("cast", CASTS)
def test_different_agents_pay_once_for_what_they_share(client, sim, cast):
    sim.script, sim.prefill_seconds = lambda request: "{}", 0.1
    client.submit(pipeline(*wave_of(*CASTS[cast]))).result(WAIT)

    assert times_paid_for(sim, 5_000) == 1
    seen = {call.request.last_text: "".join(call.request.system.split()) for call in sim.calls}
    for number, one in enumerate(CASTS[cast]):
        assert seen[f"Part {number}."] == "".join(one.system_text.split())


@pytest.mark.parametrize("instructions", [HOUSE, None], ids=["common", "unlike"])
def test_siblings_pay_once_for_an_upstream_output(client, sim, instructions):
    report = prose(8_000, "Finding")
    sim.script = lambda request: report if request.last_text == "Study." else "Noted."
    sim.prefill_seconds = 0.1
    readers = [
        bare_agent(name, instructions=instructions or f"Argue as {name}.", role=f"You are {name}.")
        for name in ("bull", "bear", "risk")
    ]
    steps = [Step(r.name, agent=r, task="Use {{market}}.", needs=["market"]) for r in readers]
    client.submit(pipeline(Step("market", agent=analyst, task="Study."), *steps)).result(WAIT)

    assert times_paid_for(sim, 8_000) == 1
    for call in sim.calls[1:]:
        shown = call.request.text
        assert shown.count("Finding 7 ") == shown.count("You are ") == 1
        assert shown.index("Finding 7 ") < shown.index("You are ")


def test_later_waves_read_the_brief_and_the_outputs_that_earlier_ones_wrote(client, sim):
    sim.script = lambda r: prose(4_000, "Finding") if r.last_text == "Study X." else "Noted."
    desk = pipeline(
        Step("market", agent=analyst, task="Study {{ticker}}."),
        Step("bull", agent=analyst, task="Argue for {{ticker}}.", needs=["market"]),
        Step("verdict", agent=analyst, task="Weigh {{bull}}.", needs=["bull", "market"]),
        brief="Filing:\n{{filing}}",
    )
    client.submit(desk, {"ticker": "X", "filing": prose(3_000, "Filing")}).result(WAIT)

    paid = [round((call.prompt - call.cache_read) / 1000) for call in sim.calls]
    assert paid == [9, 4, 0]


def test_the_callback_sums_up_each_wave(client, sim):
    def forget() -> str:
        sim.evict()
        return "The provider lost its cache."

    sim.script = lambda request: ToolCall("forget") if request.last_text == "Last." else "Done."
    last = Step("last", agent=analyst.replace(tools=[forget]), task="Last.", needs=["s0"])
    job = client.submit(pipeline(*wave_of(analyst, analyst), last))
    result = job.result(WAIT)

    first, second = (event.data for event in events_of(job, "wave.completed"))
    assert [(w["wave"], w["steps"], w["usage"]["calls"]) for w in (first, second)] == [
        (1, ["s0", "s1"], 2),
        (2, ["last"], 2),
    ]
    assert first["cached_share"] == pytest.approx(0.5, abs=0.02)
    assert first["usage"]["usd"] + second["usage"]["usd"] == pytest.approx(sim.usd)
    assert second["usage"]["usd"] == pytest.approx(result.outputs["last"].usage.usd)
    (lost,) = job.report().breaks
    assert (first["breaks"], second["breaks"]) == ({}, {lost.data["cause"]: 1})
    assert [event.step for event in events_of(job, "step.succeeded")] == ["s0", "s1", "last"]


def test_a_callback_that_comes_early_or_twice_changes_nothing(client, sim):
    sim.script = gate = Gate("one")
    desk = pipeline(
        Step("a", agent=bare_agent(), task="one"),
        Step("b", agent=bare_agent(), task="two", needs=["a"]),
    )
    job = client.submit(desk)
    gate.wait_for(1)
    client._backend.waves.advance(job.id)
    gate.open()
    while job.status == "running":
        client._backend.waves.advance(job.id)

    assert (job.result(WAIT).text, tasks_sent(sim)) == ("two", ["one", "two"])


def test_a_wave_reads_as_few_steps_in_a_long_chain_as_in_a_short_one(client, monkeypatch):
    read, steps = [], client.store.wave_locks.steps
    monkeypatch.setattr(
        client.store.wave_locks, "steps", lambda job, names: read.extend(names) or steps(job, names)
    )
    names = [f"s{n}" for n in range(40)]
    chain = [
        Step(name, agent=bare_agent(), task="Go on.", needs=names[max(n - 1, 0) : n])
        for n, name in enumerate(names)
    ]
    last = Step("last", agent=bare_agent(), task="Sum up.", needs=names)
    client.submit(pipeline(*chain, last)).result(WAIT)

    assert len(read) <= 8 * len(names)
