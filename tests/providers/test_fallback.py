"""A run moves to its next model when waiting costs more than a cold cache, and goes back."""

import random

import pytest

from support.scripts import SONNET, SUMMARY, agent, asks_for_summary, pings_of, prose, steps_of
from support.servers import LOCAL, serve_local
from support.waiting import events_of, wait_until
from warmfront import Budget, ContextPolicy, JobFailed, WebSearch, tool
from warmfront.simulator import Citation, Fault, Reply, ServerCall, Simulator, ToolCall

FLASH, HAIKU = "gemini-3.8-flash", "claude-haiku-4-5"


@pytest.fixture
def calm(deployment):
    """The shared deployment, which forgets this test's troubles afterwards."""
    yield deployment
    forget_troubles(deployment[1])


def forget_troubles(client):
    db = client.store.db
    for kind in ("trouble", "backoff", "outage", "pace"):
        for name in db.command("KEYS", f"wf:{kind}*"):
            db.command("DEL", name)


def failing(faults, otherwise=lambda request: "done"):
    """`faults` is by model, and may be changed as the test goes."""

    def script(request):
        script.tried.append(request.model)
        return faults.get(request.model) or otherwise(request)

    script.tried = []
    return script


def moves(job):
    return [(e.data["to"], e.data["reason"]) for e in events_of(job, "model.switched")]


@pytest.mark.parametrize(
    ("own", "other", "fault", "reason"),
    [
        (SONNET, FLASH, Fault.overloaded(), "overloaded"),
        (SONNET, FLASH, Fault.spend_limit(), "quota"),
        ("gpt-6-luna", SONNET, Fault.spend_limit(), "quota"),
        (SONNET, "gpt-6-luna", Fault.overloaded(), "overloaded"),
        (FLASH, SONNET, Fault.daily_quota(), "quota"),
        (FLASH, HAIKU, Fault.rate_limit(60), "rate_limit"),
    ],
)
def test_a_run_moves_on_without_repeating_its_message_or_a_tool(calm, own, other, fault, reason):
    sim, client = calm
    charges, faults = [], {}

    @tool
    def charge() -> str:
        """Charges the card."""
        charges.append(1)
        faults[own] = fault
        return "Charged."

    def work(request):
        return "Paid." if request.step else Reply(tool_calls=[ToolCall("charge")], thinking="Hm.")

    sim.script = failing(faults, work)
    thinking = 1_024 if other == HAIKU else None
    bot = agent(
        model=own, fallback=[other], tools=[charge], thinking=thinking, cache={"explicit": "never"}
    )
    job = client.run(bot, "Pay invoice 7.")
    result = job.result()
    assert (result.text, charges, moves(job)) == ("Paid.", [1], [(other, reason)])
    assert sim.calls[-1].request.text.count("Pay invoice 7.") == 1
    assert result.usage.usd == pytest.approx(sum(call.usd for call in sim.calls))

    client.run(bot.replace(tools=[]), "Pay invoice 8.").result()
    assert sim.script.tried.count(own) == 2, "The next run does not try the troubled model."


def test_an_outage_that_other_agents_met_is_not_waited_for(calm):
    sim, client = calm
    sim.script = failing({SONNET: Fault.server_error()})
    others = [client.run(agent(), "Go") for _ in range(4)]
    db = client.store.db
    wait_until(
        lambda: any(db.command("HGET", k, "probe_at") for k in db.command("KEYS", "wf:outage:*"))
    )
    job = client.run(agent(fallback=[FLASH]), "Go")
    assert (job.result().text, moves(job)[0][0]) == ("done", FLASH)
    for other in others:
        other.cancel()


def test_a_large_warm_session_waits_out_a_short_trouble_but_not_a_long_one(calm):
    sim, client = calm
    chat = client.session(agent(fallback=[FLASH], instructions=prose(150_000)))
    chat.send("One").result()
    sim.queue(Fault.rate_limit(0.1))
    short = chat.send("Two")
    assert short.result().usage.cache_read > 150_000
    sim.queue(Fault.rate_limit(120))
    long = chat.send("Three")
    long.result()
    assert (moves(short), moves(long)) == ([], [(FLASH, "rate_limit")])


def test_a_session_goes_back_once_that_pays(client, sim, clock):
    own, faults = "claude-opus-5-6", {"claude-opus-5-6": Fault.overloaded()}
    sim.script = failing(faults)
    chat = client.session(agent(model=own, fallback=[SONNET], instructions=prose(100_000)))
    chat.send("One").result()
    faults.clear()
    clock.advance(30)
    chat.send("Two").result()
    clock.advance(280)
    assert [ping.model for ping in pings_of(sim)] == [SONNET]
    forget_troubles(client)  # A back-off runs on the real clock.
    clock.advance(200)
    back = chat.send("Three")
    back.result()
    assert [call.model for call in steps_of(sim)] == [SONNET, SONNET, own]
    assert moves(back) == [(own, "recovered")]


def test_with_no_quota_anywhere_the_run_fails_and_a_resume_tries_its_own_model(calm):
    sim, client = calm
    faults = {SONNET: Fault.spend_limit(), FLASH: Fault.daily_quota()}
    sim.script = failing(faults)
    job = client.run(agent(fallback=[FLASH]), "Go")
    with pytest.raises(JobFailed, match="quota"):
        job.result()
    del faults[SONNET]
    job.resume()
    assert (job.result().text, sim.script.tried) == ("done", [SONNET, FLASH, SONNET])


def test_a_wrong_key_is_reported_on_its_own_model_and_passed_over_on_a_fallback(calm):
    sim, client = calm
    sim.script = failing({SONNET: Fault.bad_key()})
    with pytest.raises(JobFailed, match="401"):
        client.run(agent(fallback=[FLASH]), "Go").result()
    sim.script = failing({SONNET: Fault.overloaded(), FLASH: Fault.bad_key()})
    client.run(agent(fallback=[FLASH, HAIKU]), "Go").result()
    assert sim.script.tried == [SONNET, FLASH, HAIKU]


def test_a_paused_search_is_taken_up_by_the_next_model_that_can_keep_the_caps(calm):
    sim, client = calm
    paused = Reply(server_calls=[ServerCall("web_search", "tides")], stop_reason="pause_turn")
    sim.queue(paused, Fault.overloaded())
    bot = agent(fallback=[FLASH, HAIKU], server_tools=[WebSearch()], budget=Budget(usd_per_run=50))
    assert client.run(bot, "When?").result().text == "This is a simulated reply."
    assert [call.model for call in sim.calls] == [SONNET, HAIKU]
    assert "tides" in sim.calls[-1].request.text


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_server_tools_edits_and_moves_makes_valid_requests(calm, seed):
    """The fixture fails if the simulator has refused a request."""
    sim, client = calm
    dice = random.Random(seed)

    @tool
    def note() -> str:
        """A long note."""
        return prose(2_000, f"n{dice.random()}")

    def script(request):
        if asks_for_summary(request):
            return SUMMARY
        if dice.random() < 0.1 and request.model != HAIKU:
            return Fault.spend_limit()
        url = f"https://example.com/{dice.random()}"
        names = dice.choices(["web_search", "web_fetch", "code_execution"], k=dice.randrange(3))
        calls = [ServerCall(name, url, prose(dice.randrange(1, 3_000)), url) for name in names]
        action = dice.choice(["pause", "call", "answer", "answer"])
        if action == "pause" and calls and request.provider == "anthropic":
            return Reply(server_calls=calls, stop_reason="pause_turn", thinking="Hm.")
        if action == "call":
            return Reply(server_calls=calls, tool_calls=[ToolCall("note")], thinking="Hm.")
        cited = [Citation("noon", url)] if "web_search" in names else []
        return Reply("At noon.", server_calls=calls, citations=cited, thinking="Hm.")

    sim.script = script
    context = ContextPolicy(max_tokens=12_000, min_tokens=0, keep_results=2, history_turns=3)
    tools = {"tools": [note], "server_tools": ["web_search", "web_fetch", "code_execution"]}
    bot = agent(fallback=[FLASH, HAIKU], context=context, max_steps=3, **tools)
    chat = client.session(bot)
    for turn in range(12):
        (job := chat.send(f"Question {turn}")).wait()
        failure = job.snapshot().failure
        assert failure is None or failure.kind == "max_steps"
        if turn % 3 == 0:
            forget_troubles(client)
    assert events_of(chat, "context.edited") or events_of(chat, "context.compacted")


def test_secret_headers_stay_with_their_host_and_extra_fields_with_their_protocol(
    sim, open_client, monkeypatch
):
    monkeypatch.setenv("GATEWAY_TOKEN", "s3cret-value-123")
    headers = {"Authorization": "Bearer ${GATEWAY_TOKEN}", "x-team": "a"}
    settings = {"extra_headers": headers, "extra_body": {"metadata": {"user_id": "7"}}}
    sim.script = failing({SONNET: Fault.spend_limit()})
    with Simulator() as elsewhere:
        client = open_client(models=serve_local(elsewhere))
        for other in (HAIKU, FLASH, LOCAL):
            client.run(agent(fallback=[other], settings=settings), "Go").result()
    sent = [call.request for call in (*sim.calls, *elsewhere.calls)]
    assert ["s3cret" in str(request.headers) for request in sent] == [True, True, False]
    assert ["metadata" in request.body for request in sent] == [True, False, False]
    assert [request.headers["x-team"] for request in sent] == ["a"] * 3
