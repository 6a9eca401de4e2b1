"""What holds on every provider, through the real loop and the real SDKs."""

import itertools
import sys
import threading

import pytest
from pydantic import BaseModel

from support import scripts
from support.pictures import picture
from support.scripts import calls_to, prose, replies, steps_of
from support.servers import GPT, LOCAL
from support.waiting import events_of, wait_until
from warmfront import (
    Attachment,
    Budget,
    BudgetExceeded,
    Compaction,
    ContextPolicy,
    JobFailed,
    Pipeline,
    Step,
    Tool,
    ToolPolicy,
    tool,
)
from warmfront.simulator import Fault, Reply, ToolCall

CLAUDE, GEMINI = "claude-sonnet-5-6", "gemini-3.8-flash"
PNG = picture("chart.png")
PDF = Attachment(b"%PDF-1.7 /Type /Page", "application/pdf", "filing.pdf")
_serials = itertools.count()
MODELS = [CLAUDE, GEMINI, GPT, LOCAL]
every = pytest.mark.parametrize("model", MODELS)
# Each provider is left once, and entered once.
ring = pytest.mark.parametrize("models", list(itertools.pairwise([*MODELS, CLAUDE])), ids="-".join)


def agent(**fields):
    """With instructions of its own, so that no test finds another's cache."""
    return scripts.agent(**{"instructions": f"Agent {next(_serials)}.", **fields})


@pytest.fixture
def sim(deployment):
    return deployment[0]


@pytest.fixture
def client(deployment):
    return deployment[1]


@tool
def page(n: int) -> str:
    """One page of a book."""
    if n < 0:
        raise ValueError("no such page")
    return f"page {n}: " + prose(600, f"p{n}")


@every
def test_text_streams_and_is_billed_with_its_thinking(sim, client, model):
    sim.script = replies(Reply("Grüße, 世界.\nA second line.", thinking=prose(300)))
    job = client.run(agent(model=model), "Hello")
    result = job.result()
    assert result.text == "".join(e.text for e in job.events()) == "Grüße, 世界.\nA second line."
    assert (result.usage.prompt, result.usage.output) == (sim.calls[0].prompt, sim.calls[0].output)
    assert result.usage.usd == pytest.approx(sim.calls[0].usd)


@every
def test_parallel_calls_are_answered_in_order_with_their_thinking(sim, client, model):
    calls = [ToolCall("page", {"n": n}) for n in (2, -1, 1)]
    sim.script = replies(Reply("Reading.", calls, thinking=prose(2000)))
    assert client.run(agent(model=model, tools=[page]), "Read").result().text == "done"
    first, second = steps_of(sim)
    results = [(r.text[:6], r.is_error) for r in second.request.tool_results]
    assert results == [("page 2", False), ("ValueE", True), ("page 1", False)]
    assert second.prompt - first.prompt > 2000 + 1200


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        *((CLAUDE, r) for r in ("max_tokens", "pause_turn", "server_timeout")),
        *((GEMINI, r) for r in ("max_tokens", "continuation")),
        *((model, "max_tokens") for model in (GPT, LOCAL)),
    ],
)
def test_a_reply_that_is_cut_off_goes_on(sim, client, model, reason):
    sim.script = replies(Reply("The first half", stop_reason=reason), ", and the second.")
    assert client.run(agent(model=model), "Go").result().text == "The first half, and the second."


def test_a_reply_that_fills_claudes_window_goes_on_in_a_smaller_prompt(sim, client):
    full = Reply("Half", stop_reason="model_context_window_exceeded")
    sim.script = replies(*calls_to("page", 20), full, " and half.")
    assert client.run(agent(tools=[page]), "Go").result().text == "Half and half."
    assert steps_of(sim)[-1].prompt < steps_of(sim)[-2].prompt


@every
def test_thinking_that_uses_up_the_output_limit_goes_on(sim, client, model):
    sim.script = replies(Reply("Lost", [ToolCall("page", {"n": 1})], thinking=prose(500)))
    job = client.run(agent(model=model, tools=[page], max_tokens=200), "Go")
    assert job.result().text == "done"
    assert not events_of(job, "tool.started")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (CLAUDE, "schema_enforcement_failed"),
        *((GEMINI, r) for r in ("malformed_function_call", "malformed_response", "other")),
        *((GEMINI, r) for r in ("unexpected_tool_call", "too_many_tool_calls")),
        (GEMINI, "missing_thought_signature"),
        *((model, "malformed") for model in (GPT, LOCAL)),
    ],
)
def test_a_malformed_reply_is_asked_for_again(sim, client, model, reason):
    sim.script = replies(Reply("garbled", stop_reason=reason))
    assert client.run(agent(model=model), "Go").result().text == "done"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (CLAUDE, "refusal"),
        *((GEMINI, r) for r in ("safety", "recitation", "prompt_blocked", "a_new_filter")),
        *((GPT, r) for r in ("refusal", "content_filter")),
        (LOCAL, "content_filter"),
    ],
)
def test_a_refusal_fails_the_turn_and_not_the_session(sim, client, model, reason):
    sim.script = replies(Reply("I will", [ToolCall("page", {"n": 1})], stop_reason=reason))
    chat = client.session(agent(model=model, tools=[page]))
    with pytest.raises(JobFailed, match="refused"):
        chat.send("Something bad").result()
    assert chat.send("Something else").result().text == "done"
    assert not events_of(chat, "tool.started")


@every
def test_an_empty_reply_leaves_a_session_usable(sim, client, model):
    sim.script = replies(Reply(""), Reply(" \n"))
    chat = client.session(agent(model=model))
    assert [chat.send("Well?").result().text for _ in range(3)] == ["done"] * 3


@every
def test_attachments_reach_the_model_from_users_and_tools(sim, client, model):
    sim.script = replies([ToolCall("plot"), ToolCall("say_nothing")])
    schema = {"type": "object"}
    tools = [Tool("plot", "", schema, lambda: PNG), Tool("say_nothing", "", schema, lambda: "")]
    client.run(agent(model=model, tools=tools), "Compare", attachments=[PDF, PNG]).result()
    first, second = steps_of(sim)
    assert "[document]" in first.request.text and "[image]" in first.request.text
    assert second.prompt - first.prompt >= 1500


@every
def test_discovery_leaves_the_tool_list_as_it_was(sim, client, model):
    def use(request):
        if "page" in request.tools:
            return ToolCall("page", {"n": 3})
        assert "One page of a book" in request.tool_results[0].text
        return ToolCall("call_tool", {"name": "page", "arguments": {"n": 3}})

    sim.script = replies(ToolCall("discover_tools", {"query": "page"}), use)
    policy = ToolPolicy(never_load=("page",))
    hidden = agent(model=model, tools=[page], tool_policy=policy)
    client.run(hidden, "Read").result()
    first, _, last = (call.request for call in steps_of(sim))
    assert "page" not in first.tools and first.body["tools"] == last.body["tools"]
    assert last.tool_results[0].text.startswith("page 3")


@every
def test_a_tool_whose_name_begins_with_a_digit(sim, client, model):
    sim.script = replies(lambda request: ToolCall(request.tools[-1]))
    odd = Tool("2fa_code", "", {"type": "object"}, lambda: "042")
    client.run(agent(model=model, tools=[odd]), "Log in").result()
    assert sim.calls[-1].request.tool_results[0].text == "042"


@every
def test_a_typed_result_is_corrected(sim, client, model):
    class Verdict(BaseModel):
        score: int

    sim.script = replies('{"score": "high"}', '{"score": 7}')
    assert client.run(agent(model=model, output=Verdict), "Rate").result().data == Verdict(score=7)


@every
def test_compaction_keeps_a_long_loop_in_its_window(sim, client, model):
    sim.script = replies(*calls_to("page", 40, thinking=prose(50)))
    policy = ContextPolicy(keep_results=4, compaction=Compaction(context_tokens=9_000))
    reader = agent(model=model, tools=[page], context=policy, max_tokens=1000)
    job = client.run(reader, "Read the book")
    assert job.result().text == "done"
    assert events_of(job, "context.compacted")
    assert max(call.prompt for call in steps_of(sim)) < 9_000
    assert "Read the book" in steps_of(sim)[-1].request.text
    assert len({call.provider for call in sim.calls}) == 1


@every
def test_a_wave_pays_once_for_its_shared_input_and_reports_it(sim, client, model):
    reader = agent(model=model)
    steps = [Step(f"s{n}", agent=reader, task=f"{n}: {{{{doc}}}}") for n in range(8)]
    job = client.submit(Pipeline(name="wave", steps=steps), {"doc": prose(20_000, model)})
    job.result()
    report = job.report()
    assert sum(c.prompt - c.cache_read for c in sim.calls) < 24_000
    assert report.usage.cache_read == sum(call.cache_read for call in sim.calls) > 7 * 20_000
    storage = report.usage.usd - sum(call.usd for call in sim.calls)
    assert -1e-7 < storage < 0.002
    assert len(report.by_step) == 8 and not report.breaks


@every
def test_a_budget_stops_a_run_before_it_is_passed(sim, client, model):
    sim.script = replies(*calls_to("page", 60))
    capped = agent(model=model, tools=[page], max_tokens=500, budget=Budget(usd_per_run=0.05))
    with pytest.raises(BudgetExceeded):
        client.run(capped, "Read").result()
    assert 0.02 < sum(call.usd for call in sim.calls) <= 0.05


@every
def test_passing_faults_are_retried_and_no_partial_reply_is_kept(sim, client, model):
    cut = [Fault.mid_stream_error(), Fault.early_close(), Fault.disconnect()]
    refused = [Fault.rate_limit(0.01), Fault.overloaded(), Fault.server_error()]
    reader, jobs = agent(model=model), []
    for fault in cut + refused:
        sim.script = replies(fault)
        jobs.append(client.run(reader, "Go"))
        assert jobs[-1].result().text == "done"
        assert "interrupted" not in sim.calls[-1].request.text
    assert [job.result().usage.usd_estimated > 0 for job in jobs] == [True] * 3 + [False] * 3


@every
@pytest.mark.parametrize("fault", [Fault.bad_key(), Fault.spend_limit()], ids=lambda f: f.kind)
def test_a_fault_of_the_account_is_not_retried(sim, client, model, fault):
    sim.script = replies(fault)
    with pytest.raises(JobFailed) as failed:
        client.run(agent(model=model), "Go").result()
    assert failed.value.failure.kind == "credentials"


@every
def test_a_prompt_that_is_too_long_is_shrunk(sim, client, model):
    sim.script = replies(*calls_to("page", 20), Fault.prompt_too_long())
    assert client.run(agent(model=model, tools=[page]), "Read").result().text == "done"
    assert steps_of(sim)[-1].prompt < steps_of(sim)[-2].prompt


@every
def test_cancelling_cuts_a_silent_stream_off(sim, client, model):
    def readers():
        def is_reading(frame):
            apis = ("Claude", "Gemini", "Responses", "ChatCompletions")
            sends = frame and frame.f_code.co_qualname in [f"{api}.send" for api in apis]
            return sends or (frame and is_reading(frame.f_back))

        return sum(bool(is_reading(frame)) for frame in sys._current_frames().values())

    sim.script = replies(Reply("One two three four.", decode_seconds=600))
    job = client.run(agent(model=model), "Go")
    wait_until(lambda: sim.calls and readers())
    job.cancel()
    wait_until(lambda: not readers())
    assert wait_until(lambda: job.snapshot().usage.usd_estimated) >= sim.calls[0].usd


def test_one_pipeline_mixes_providers(sim, client):
    sim.script = lambda request: f"{request.provider} read [{request.user_text[-40:]}]"
    steps = [
        Step("draft", agent=agent(model=GEMINI), task="Write."),
        Step("check", agent=agent(model=CLAUDE), task="{{draft}}", needs=["draft"]),
    ]
    result = client.submit(Pipeline(name="mixed", steps=steps)).result()
    assert result.text.startswith("anthropic read") and "Write.]" in result.text
    gemini, claude = (str(call.request.body) for call in sim.calls)
    assert "cache_control" not in gemini and "cachedContent" not in claude
    assert result.usage.usd == pytest.approx(sum(call.usd for call in sim.calls))


@pytest.mark.parametrize("models", list(itertools.permutations(MODELS, 2)), ids="-".join)
def test_a_session_changes_provider_and_back(sim, client, models):
    round_ = Reply("Looking.", [ToolCall("page", {"n": n}) for n in (1, 2)], thinking=prose(80))
    sim.script = replies(*[round_, Reply("Seen.", thinking=prose(80))] * 3)
    for number, model in enumerate([*models, models[0]]):
        chat = client.session(agent(model=model, tools=[page]), id="-".join(models))
        assert chat.send(f"Question {number}", attachments=[PNG]).result().text == "Seen."
    assert [call.model for call in steps_of(sim)[::2]] == [*models, models[0]]
    shown = sim.calls[-1].request.text
    assert (shown.count("page 2: "), shown.count("Exactly the same")) == (1, 4)


@ring
def test_a_session_changes_provider_with_a_call_unanswered(sim, client, models):
    running, released = threading.Event(), threading.Event()
    hang = Tool("hang", "", {"type": "object"}, lambda: running.set() or released.wait(60))
    calls = [ToolCall("page", {"n": 1}), ToolCall("hang")]
    sim.script = replies(*calls_to("page", 1), Reply(tool_calls=calls, thinking=prose(80)))
    first = client.session(agent(model=models[0], tools=[page, hang]))
    job = first.send("Read")
    assert running.wait(30) and job.cancel()
    second = client.session(agent(model=models[1], tools=[page, hang]), id=first.id)
    assert second.send("Go on").result().text == "done"
    released.set()
    assert sim.calls[-1].model == models[1] and "page 0: " in sim.calls[-1].request.text
