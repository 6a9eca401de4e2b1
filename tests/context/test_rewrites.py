"""When the engine edits, through the real loop."""

import re
from itertools import pairwise

import pytest

from support.scripts import (
    OPUS,
    SONNET,
    SUMMARY,
    agent,
    asks_for_summary,
    calls_to,
    prose,
    replies,
    steps_of,
)
from support.waiting import events_of
from warmfront import (
    CachePolicy,
    Compaction,
    ContextPolicy,
    Hide,
    JobFailed,
    Replace,
    Text,
    Tool,
    layer,
)
from warmfront.simulator import Fault, Reply, ToolCall

FETCH = Tool("fetch", function=lambda n: prose(600, f"page{n}"))


def long_run(client, sim, steps, summary=SUMMARY, **fields):
    sim.script = replies(*calls_to("fetch", steps, thinking="Hm."), summary=summary)
    chat = client.session(agent(**{"tools": [FETCH], "max_steps": 1000, **fields}))
    assert chat.send("Fetch every page.").result(60).text == "done"
    return chat


def summaries_of(sim):
    return [call for call in sim.calls if asks_for_summary(call.request)]


@pytest.mark.parametrize("model", [SONNET, OPUS])
def test_a_long_session_is_rewritten_rarely_and_every_break_is_ours(client, sim, model):
    chat = long_run(client, sim, 200, model=model)
    steps, compactions = steps_of(sim), events_of(chat, "context.compacted")

    assert not sim.rejections
    assert 3 <= len(compactions) <= 7
    assert 24_000 < max(call.prompt for call in steps) < 45_000
    assert {event.data["reason"] for event in compactions} == {"rent"}
    assert all(e.data["usd"] > 0 and e.data["freed_tokens"] > 10_000 for e in compactions)
    causes = [event.data["cause"] for event in events_of(chat, "cache.break")]
    assert set(causes) == {"context_edited"} and len(causes) <= len(compactions) + 1
    for n, call in enumerate(steps):
        assert "Fetch every page." in call.request.text
        assert all(prose(600, f"page{seen}") in call.request.text for seen in range(n)[-12:])
    assert chat.usage().usd == pytest.approx(sim.usd)


def test_one_setting_turns_editing_off(client, sim):
    long_run(client, sim, 70, context=ContextPolicy(editing=False))
    assert all(b.cache_read == a.prompt for a, b in pairwise(sim.calls) if b.cache_read)
    assert (sim.calls[-1].prompt > 40_000, summaries_of(sim)) == (True, [])


def test_the_fence_holds_across_workers_and_lapses_with_the_cache(open_client, sim, clock):
    fields = {"context": ContextPolicy(min_tokens=5_000), "cache": CachePolicy(keep_alive=False)}
    first = open_client()
    chat = long_run(first, sim, 22, **fields)
    first.close()

    chat = open_client().session(agent(tools=[FETCH], **fields), chat.id)
    chat.send("Still there?").result(30)
    assert sim.calls[-1].cache_read == sim.calls[-2].prompt

    clock.advance(600)
    chat.send("Back again.").result(30)
    assert [e.data["reason"] for e in events_of(chat, "context.compacted")] == ["cold"]
    assert [e.data["cause"] for e in events_of(chat, "cache.break")] == ["ttl_expired"]


def test_metrics_come_with_every_call(client, sim):
    chat = long_run(client, sim, 30, context=ContextPolicy(max_tokens=16_000))
    metrics = [e.data.get("context") for e in events_of(chat, "model.request.completed")]
    cut = next(m for m in metrics if m and m["tokens_compacted"])
    assert cut["thinking_blocks_removed"] > 0
    assert cut["session_tool_results"] == 12
    assert metrics[5]["cache_fence_index"] == metrics[5]["session_depth"] - 3
    assert metrics[5]["tokens_loaded"] == pytest.approx(sim.calls[5].prompt, rel=0.05)


def test_the_cheaper_summariser_is_chosen(client, sim):
    long_run(client, sim, 30, context=ContextPolicy(max_tokens=16_000))
    assert {call.model for call in summaries_of(sim)} == {"claude-haiku-5-5"}
    assert "page0 0" in summaries_of(sim)[0].request.text


def test_a_summary_by_the_agents_own_model_reads_its_cache(client, sim):
    own = Compaction(model=SONNET, prompt="Keep the ticket id.", summary_words=123)
    long_run(client, sim, 30, context=ContextPolicy(max_tokens=16_000, compaction=own))
    summary = summaries_of(sim)[0]
    assert summary.cache_read == sim.calls[sim.calls.index(summary) - 1].prompt
    assert re.search("123 words.*Keep the ticket id", summary.request.last_text, re.DOTALL)


def test_replaced_instructions_need_no_sections(client, sim):
    own = Compaction(prompt="One line only.", replace_instructions=True)
    context = ContextPolicy(max_tokens=16_000, compaction=own)
    long_run(client, sim, 30, summary="Pages were fetched.", context=context)
    assert summaries_of(sim)[0].request.system == "One line only."
    assert "Pages were fetched." in sim.calls[-1].request.text


@pytest.mark.parametrize("recent", [{"keep_recent_tokens": 9_000}, {"keep_recent_messages": 30}])
def test_the_larger_of_recent_messages_and_tokens_is_kept(client, sim, recent):
    settings = Compaction(context_tokens=40_000, threshold_percent=50, **recent)
    chat = long_run(client, sim, 32, context=ContextPolicy(keep_results=2, compaction=settings))
    assert events_of(chat, "context.compacted")[0].data["reason"] == "window"
    after = sim.calls[sim.calls.index(summaries_of(sim)[0]) + 1]
    assert 14 <= after.request.step <= 16


@pytest.mark.parametrize(
    "bad", [Fault.server_error(), "", Reply("## Identifiers", stop_reason="max_tokens")]
)
def test_a_failed_summary_changes_nothing_and_its_breaker_recovers(client, sim, clock, bad):
    answers = iter([bad] * 6)
    context = ContextPolicy(max_tokens=16_000, thinking_turns=1000)
    chat = long_run(client, sim, 30, summary=lambda _: next(answers, SUMMARY), context=context)

    assert len(events_of(chat, "session.error")) == 3
    assert [e.data["state"] for e in events_of(chat, "context.breaker")] == ["open"]
    assert all(b.cache_read == a.prompt for a, b in pairwise(steps_of(sim)))

    clock.advance(301)
    chat.send("And now?").result(30)
    assert [e.data["state"] for e in events_of(chat, "context.breaker")] == ["open", "closed"]
    assert "## Next Steps" in sim.calls[-1].request.text


def test_a_summary_falls_back_to_a_filtered_one(client, sim):
    answers = iter(["No headings here.", "Nor here, and it will do."])
    chat = long_run(
        client, sim, 24, summary=lambda _: next(answers), context=ContextPolicy(max_tokens=16_000)
    )
    assert "Nor here" in sim.calls[-1].request.text
    assert not events_of(chat, "session.error")


def test_only_a_prompt_that_would_not_fit_gets_a_count_for_a_summary(open_client, sim):
    sim.models[SONNET].window = 20_000
    client = open_client(models={SONNET: {"window": 20_000}})
    chat = long_run(client, sim, 40, summary="", max_tokens=2_000)
    assert re.search(r"\[\d+ earlier messages are out of view", sim.calls[-1].request.text)
    assert events_of(chat, "session.error") and not sim.rejections


def test_a_prompt_that_the_provider_finds_too_long_is_compacted_and_sent_again(client, sim):
    sim.models[SONNET].window = 15_000
    chat = long_run(client, sim, 30)
    assert {e.data["reason"] for e in events_of(chat, "context.compacted")} == {"overflow"}


def test_a_message_larger_than_the_window_is_cut_to_a_preview(open_client, sim):
    sim.models[SONNET].window = 20_000
    client = open_client(models={SONNET: {"window": 20_000}})
    client.run(agent(), prose(30_000, "report")).result(30)
    assert "recall(ref=" in sim.calls[-1].request.text


def test_instructions_larger_than_the_window_fail_with_the_cause(client, sim):
    sim.models[SONNET].window = 1_000
    with pytest.raises(JobFailed, match="too long"):
        client.run(agent(), "Hi.").result(30)


def test_a_price_tier_is_not_crossed(open_client, sim):
    cheap = {
        "input": 2,
        "output": 10,
        "cache_read": 0.1,
        "cache_write_5m": 2.5,
        "cache_write_1h": 4,
    }
    tiers = [cheap, {**cheap, "input": 10, "above_tokens": 20_000}]
    chat = long_run(open_client(models={SONNET: {"prices": tiers}}), sim, 40)
    assert events_of(chat, "context.compacted")[0].data["reason"] == "price_tier"
    assert max(call.prompt for call in steps_of(sim)) <= 20_000


def test_a_layer_of_ones_own_is_applied_with_the_others(client, sim):
    @layer
    def drop_first_page(scene):
        for entry in scene.entries:
            if entry.text.startswith("page0 ") and entry.id not in scene.protected:
                yield Replace(entry.id, (Text("[The first page, dropped.]"),))

    context = ContextPolicy(
        max_tokens=3_000,
        keep_results=1,
        layers=[drop_first_page],
        compaction=Compaction(enabled=False),
    )
    chat = long_run(client, sim, 3, context=context)
    assert "first page, dropped" in sim.calls[-1].request.text
    assert "drop_first_page" in [e.data["layer"] for e in events_of(chat, "context.edited")]
    assert not sim.rejections


def test_a_layer_that_would_break_the_request_is_reported_and_paused(client, sim):
    @layer
    def careless(scene):
        yield Hide((scene.entries[1].id,))

    context = ContextPolicy(min_tokens=3_000, layers=[careless])
    chat = long_run(client, sim, 10, context=context)
    errors = [event.data["error"] for event in events_of(chat, "session.error")]
    assert (len(errors), "parted from its call" in errors[0], sim.rejections) == (3, True, [])


def test_hidden_content_can_be_found_and_read_back_in_pages(client, sim):
    huge = Tool(
        "dump", function=lambda: prose(9_000, "line") + " NEEDLE_42 " + prose(9_000, "rest")
    )
    pages = []

    def follow(request):
        ref, offset = re.search(r"ref (\d+), offset (\d+)", request.tool_results[0].text).groups()
        return ToolCall("recall", {"ref": int(ref), "offset": int(offset)})

    def keep(request):
        pages.append(request.tool_results[0].text)
        return "done"

    search = ToolCall("recall", {"query": "needle_42"})
    sim.script = replies(ToolCall("dump", {}), *calls_to("fetch", 25), search, follow, keep)
    chat = client.session(agent(tools=[huge, FETCH], context=ContextPolicy(max_tokens=16_000)))
    chat.send("Go.").result(30)

    assert "NEEDLE_42" not in steps_of(sim)[-3].request.text
    assert "NEEDLE_42 rest 0" in pages[0] and "go on with offset=" in pages[0]
    assert 20_000 < len(pages[0]) < 20_100
    assert chat.history()[2].text == huge()


@pytest.mark.parametrize(
    ("kind", "editing", "chars", "whole"),
    [
        ("exec", True, 60_000, True),
        ("exec", True, 60_004, False),
        ("file_read", True, 60_000, True),
        ("exec", False, 100_000, True),
        ("exec", False, 100_004, False),
    ],
)
def test_oversized_results_enter_as_previews(client, sim, kind, editing, chars, whole):
    text = prose(chars // 4)
    sim.script = replies(ToolCall("get", {}))
    tools = [Tool("get", function=lambda: text, kind=kind)]
    client.run(agent(tools=tools, context=ContextPolicy(editing=editing)), "Go.").result(30)
    assert (sim.calls[-1].request.tool_results[0].text == text) == whole


def test_a_repeated_call_is_reported(client, sim):
    sim.script = replies(*calls_to("fetch", 2), *calls_to("fetch", 1))
    job = client.run(agent(tools=[FETCH]), "Go.")
    assert [e.data["in_view"] for e in events_of(job, "tool.reread")] == [True]


def with_one_summariser(client, sim, *answers):
    """No result is long enough to be filtered, so a second attempt has the first one's text."""
    given = iter(answers)
    context = ContextPolicy(max_tokens=16_000, compaction=Compaction(model="claude-haiku-5-5"))
    long_run(client, sim, 24, summary=lambda _: next(given, SUMMARY), context=context)
    return [call.request.text for call in summaries_of(sim)]


def test_a_summary_that_is_cut_off_is_asked_for_shorter(client, sim):
    first, second = with_one_summariser(client, sim, Reply("## Ident", stop_reason="max_tokens"))
    assert ("at most 300 words" in first, "at most 300 words" in second) == (False, True)


def test_the_same_summary_is_not_bought_twice(client, sim):
    assert len(with_one_summariser(client, sim, "No headings here.")) == 1
    assert "No headings here." in sim.calls[-1].request.text
