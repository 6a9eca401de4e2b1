"""The providers' own tools: their blocks, citations, fees and bound."""

import json

import pytest
from hypothesis import given, strategies as st

from support.scripts import SONNET, agent, prose, replies, steps_of
from support.waiting import events_of, wait_until
from warmfront import (
    Attachment,
    Budget,
    BudgetExceeded,
    Citation,
    CodeExecution,
    ContextPolicy,
    InvalidRequest,
    JobFailed,
    Tenant,
    WebFetch,
    WebSearch,
    tool,
)
from warmfront.shared.catalogue import Catalogue
from warmfront.simulator import Citation as Cited, Fault, Reply, ServerCall, ToolCall
from warmfront.simulator.claude.server_tools import SEARCH_USD, ServerLoop
from warmfront.workers.agent.server_costs import most_of_call
from warmfront.workers.context.head import NO_HEAD
from warmfront.workers.providers.base import Request

FLASH, URL = "gemini-3.8-flash", "https://tides.example/"
ALL = [WebSearch(), WebFetch(), CodeExecution()]
both = pytest.mark.parametrize("model", [SONNET, FLASH])


def search(query="tides", tokens=50):
    return ServerCall("web_search", query, prose(tokens, query), URL, "Tides")


FOUND = Reply(
    "It is high at noon. It is low at six. Sail.",
    server_calls=[search()],
    citations=[
        Cited("It is high at noon.", URL, "Tides"),
        Cited("It is low at six.", URL, "Tides"),
    ],
)


@tool
def berth() -> str:
    """The ship's berth."""
    return "Berth 4"


def sent(call):
    body = call.request.body
    return json.dumps(body.get("messages") or body["contents"])


@both
def test_an_answer_has_its_citations_and_the_ledger_its_fees(deployment, model):
    sim, client = deployment
    others = [ServerCall("web_fetch", URL, prose(900)), ServerCall("code_execution", "1+1", "2")]
    reply = Reply(
        FOUND.text, server_calls=[search(), search("moon"), *others], citations=FOUND.citations
    )
    sim.script = replies(reply)
    job = client.run(agent(model=model, server_tools=ALL), "When?")
    result = job.result()
    assert result.text == "".join(event.text for event in job.events()) == FOUND.text
    assert [(one.text.strip(), one.url, one.title) for one in result.citations] == [
        ("It is high at noon.", URL, "Tides"),
        ("It is low at six.", URL, "Tides"),
    ]
    assert result.usage.usd == pytest.approx(steps_of(sim)[0].usd)
    assert (result.usage.searches, result.usage.usd_fees) == (
        2,
        pytest.approx(steps_of(sim)[0].fees),
    )
    assert result.usage.usd_fees == pytest.approx(0.02 if model == SONNET else 0.028)


@pytest.mark.parametrize(
    ("model", "block"),
    [
        (SONNET, {"type": "hologram", "frames": [{"z": 1, "a": "é"}], "seal": "abc"}),
        (FLASH, {"hologram": {"z": 1, "a": "é"}}),
    ],
)
def test_blocks_go_back_unchanged_and_other_providers_get_their_text(deployment, model, block):
    sim, client = deployment
    calls = [search(), ServerCall("code_execution", "6*7", "forty-two")]
    sim.script = replies(
        Reply(FOUND.text, server_calls=calls, citations=FOUND.citations, blocks=[block])
    )
    bot = agent(model=model, server_tools=ALL)
    chat = client.session(bot)
    chat.send("When?").result()
    assert chat.send("Sure?").result().citations == []
    assert json.dumps(block) in sent(steps_of(sim)[1])
    assert ("encrypted_index" if model == SONNET else "toolResponse") in sent(steps_of(sim)[1])

    other = bot.replace(model=FLASH if model == SONNET else SONNET, server_tools=[])
    client.session(other, chat.id).send("And you?").result()
    client.session(other.replace(model="gpt-6-luna"), chat.id).send("And you?").result()
    assert "forty-two" in steps_of(sim)[3].request.text
    assert "hologram" not in sent(steps_of(sim)[2])
    assert all(said in steps_of(sim)[2].request.text for said in ("forty-two", "tides", FOUND.text))


def test_a_paused_turn_goes_on_with_no_word_from_us(deployment):
    sim, client = deployment
    paused = Reply(server_calls=[search()], stop_reason="pause_turn")
    more = Reply(server_calls=[search("moon")], stop_reason="pause_turn")
    sim.script = replies(paused, more, more, more, more, "Noon.")
    result = client.run(agent(server_tools=[WebSearch()]), "When?").result()
    assert (result.text, result.usage.searches) == ("Noon.", 5)
    assert [m["role"] for m in steps_of(sim)[-1].request.body["messages"]] == ["user", "assistant"]
    assert result.usage.usd == pytest.approx(sum(call.usd for call in sim.calls))


def test_a_server_call_waits_beside_a_client_call(deployment):
    sim, client = deployment
    sim.script = replies(Reply(server_calls=[search()], tool_calls=[ToolCall("berth")]))
    result = client.run(agent(server_tools=[WebSearch()], tools=[berth]), "When?").result()
    assert (result.usage.searches, [call.fees for call in sim.calls]) == (1, [0, SEARCH_USD])


def test_a_turn_that_fails_while_paused_leaves_its_session_usable(deployment):
    sim, client = deployment
    sim.script = replies(Reply(server_calls=[search("a"), search("b")], stop_reason="pause_turn"))
    chat = client.session(agent(server_tools=[WebSearch()], max_steps=1))
    with pytest.raises(JobFailed, match="max_steps"):
        chat.send("When?").result()
    assert chat.send("Never mind.").result().text == "done"
    assert "server_tool_use" not in sent(steps_of(sim)[-1])


def test_the_passes_of_a_call_are_not_taken_for_the_size_of_its_prompt(deployment):
    sim, client = deployment
    sim.script = replies(Reply("Noon.", server_calls=[search(f"q{n}", 1_500) for n in range(10)]))
    chat = client.session(
        agent(server_tools=[WebSearch(max_uses=10)], context=ContextPolicy(max_tokens=40_000))
    )
    usage = chat.send("When?").result().usage
    assert usage.prompt > 80_000
    assert usage.usd_plain_cached == pytest.approx(usage.usd, abs=0.005)
    job = chat.send("Sure?")
    job.result()
    assert "encrypted_content" in sent(steps_of(sim)[-1])
    assert job.report().breaks == []


def test_old_results_leave_the_prompt_with_the_citations_that_point_at_them(deployment):
    sim, client = deployment
    page = ServerCall("web_fetch", URL, prose(9_000, "page") + " NEEDLE " + prose(9_000))
    sim.script = replies(
        Reply("Read.", server_calls=[search(), page]),
        Reply("It is high at noon.", citations=FOUND.citations),
        lambda request: ToolCall("recall", {"ref": 2, "query": "NEEDLE"}),
    )
    bot = agent(server_tools=ALL, context=ContextPolicy(keep_results=1))
    chat = client.session(bot)
    chat.send("Read it.").result()
    chat.send("When?").result()
    small = bot.replace(context=ContextPolicy(keep_results=1, max_tokens=10_000))
    client.session(small, chat.id).send("The needle?").result()
    assert "NEEDLE" in steps_of(sim)[1].request.text
    assert steps_of(sim)[2].prompt < 4_000
    assert "encrypted" not in sent(steps_of(sim)[2])
    assert "NEEDLE" in steps_of(sim)[3].request.tool_results[0].text


def test_an_attached_pdf_is_cited_by_page(deployment):
    sim, client = deployment
    sim.script = replies(
        Reply("Sales rose.", citations=[Cited("rose", "", "10k.pdf", "Up 4%", page=7)])
    )
    pdf = Attachment(b"%PDF-1.7 /Type /Page", name="10k.pdf")
    chat = client.session(agent(settings={"citations": True}))
    result = chat.send("Sales?", attachments=[pdf]).result()
    assert (result.text, result.citations) == (
        "Sales rose.",
        [Citation("rose", "", "10k.pdf", "Up 4%", (7, 7))],
    )
    assert '"title": "10k.pdf", "citations": {"enabled": true}' in sent(steps_of(sim)[0])
    assert chat.send("More?").result().text == "done"


def test_a_sandbox_is_charged_used_again_and_replaced_once_it_has_expired(deployment):
    sim, client = deployment
    sim.script = lambda request: Reply("2", server_calls=[ServerCall("code_execution", "1+1", "2")])
    chat = client.session(agent(server_tools=["code_execution"]))
    assert chat.send("1+1").result().usage.usd_fees == pytest.approx(0.05 / 12)
    chat.send("Again").result()
    sim._claude.server_loop.containers.clear()
    chat.send("Again").result()
    assert ["container" in call.request.body for call in sim.calls] == [False, True, False]
    assert "has expired" in sim.rejections.pop()


def test_allowed_tools_withholds_a_server_tool(deployment):
    sim, client = deployment
    bot = agent(server_tools=ALL, tools=[berth])
    client.session(bot, allowed_tools=["berth", "web_fetch"]).send("Go").result()
    assert set(steps_of(sim)[0].request.tools) == {"berth", "web_fetch", "recall"}


def test_a_cap_that_one_call_could_pass_stops_it_before_it_is_made(deployment):
    sim, client = deployment
    sim.script = lambda request: Reply("Noon.", server_calls=[search(tokens=30_000)] * 10)
    for cap in ({"usd_per_run": 1}, {"tokens_per_run": 500_000}):
        bot = agent(server_tools=[WebSearch()], budget=Budget(**cap))
        with pytest.raises(BudgetExceeded, match=f"{next(iter(cap))} cap.*With web_search"):
            client.run(bot, "When?").result()
    assert sim.calls == []
    usage = client.run(bot.replace(budget=Budget(usd_per_run=10)), "When?").result().usage
    assert (usage.searches, usage.prompt > 800_000) == (3, True)


def test_a_cap_is_refused_by_name_where_the_provider_sets_no_limit(deployment):
    sim, client = deployment
    bot = agent(model=FLASH, server_tools=[WebSearch()])
    with pytest.raises(InvalidRequest, match="web_search costs, so its usd_per_day cap cannot be"):
        client.run(bot.replace(budget=Budget(usd_per_day=500)), "When?")
    with pytest.raises(BudgetExceeded, match=r"tenant's usd_per_hour cap cannot be .*MODELS\.$"):
        client.run(bot, "When?", tenant=Tenant("acme", Budget(usd_per_hour=500))).result()
    assert sim.calls == []


def test_a_call_that_is_cut_off_is_charged_by_the_tools_that_it_was_seen_to_use(deployment):
    sim, client = deployment
    sim.script = replies(
        Fault.disconnect(), Reply("x" * 40, server_calls=[search(tokens=9_000)], decode_seconds=2)
    )
    job = client.run(agent(server_tools=[WebSearch()]), "When?")
    next(event for event in job.events() if event.text.startswith("x"))
    job.cancel()
    wait_until(
        lambda: len(events_of(job, "model.request.failed")) == 2 or job.snapshot().usage.calls == 2
    )
    assert sum(call.usd for call in sim.calls) <= job.snapshot().usage.usd < 0.2


@given(
    st.integers(0, 900_000),
    st.integers(1, 12),
    st.lists(st.integers(0, 40_000), max_size=14),
)
def test_the_bound_covers_any_run_of_searches(prompt, max_uses, sizes):
    calls = [ServerCall("web_search", "q", "abcd" * (size // 10)) for size in sizes]
    offered = {"web_search": {"type": "web_search", "max_uses": max_uses}}
    run = ServerLoop().run(Reply(server_calls=calls), offered, [], prompt)
    model = Catalogue()[SONNET].model_copy(update={"search_result_tokens": 4_000})
    request = Request(model, NO_HEAD, [], 100, server_tools=[WebSearch(max_uses=max_uses)])
    most = most_of_call(request, prompt)
    assert prompt + run.input_tokens <= most.prompt
    assert run.uses["web_search"] <= most.searches


def test_an_empty_list_of_allowed_domains_does_not_allow_them_all():
    with pytest.raises(ValueError, match="allowed_domains is empty"):
        WebFetch(allowed_domains=[])
    assert WebFetch.model_validate_json(WebFetch().model_dump_json()) == WebFetch()
