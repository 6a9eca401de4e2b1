import asyncio
import re
import threading

import pytest
from pydantic import BaseModel

from support.scripts import agent, replies
from support.stored import all_stored
from warmfront import (
    Block,
    Hook,
    InvalidRequest,
    JobBlocked,
    JobFailed,
    Pipeline,
    Retry,
    Step,
    hook,
    load,
    tool,
)
from warmfront.simulator import Reply, ToolCall

CARD = "4242424242424242"


def masked(text):
    return re.sub(r"\d{16}", "[card]", text)


@hook("message")
def mask_message(ctx, text):
    if "forbidden" in text:
        raise Block("We cannot help with that.")
    return masked(text)


@hook("after_tool")
async def mask_result(ctx, call, text):
    return masked(text)


@hook("answer")
def mask_answer(ctx, text):
    return masked(text)


@tool
def account(name: str = "") -> str:
    return f"{name} pays with {CARD}"


def sent(sim):
    return " ".join(str(call.request.body) for call in sim.calls)


def test_what_hooks_redact_is_neither_stored_nor_sent_and_the_cache_holds(sim, serve):
    bot = agent(tools=[account], hooks=[mask_message, mask_result, mask_answer])
    client = serve(bot)
    answer = Reply(f"It is {CARD}.", thinking=f"Say {CARD}.")
    sim.script = replies(ToolCall("account"), answer, "Bye.")
    chat = client.session(bot, history=[{"role": "user", "content": f"Once: {CARD}"}])
    job = chat.send(f"Is it {CARD}?")
    assert job.result(30).text == "It is [card]."
    assert "".join(event.text for event in job.events()) == "It is [card]."
    assert chat.send("Thanks.").result(30).usage.cached_share > 0.9
    assert CARD not in sent(sim) + all_stored(client)
    assert not [event for event in chat.trace() if event.type == "cache.break"]
    assert sim.rejections == []


def test_a_blocked_message_costs_nothing_and_the_session_goes_on(sim, serve):
    bot = agent(hooks=[mask_message])
    client = serve(bot)
    chat = client.session(bot)
    with pytest.raises(JobBlocked, match="cannot help") as caught:
        chat.send("A forbidden thing").result(30)
    assert caught.value.failure.details["hook"] == "mask_message"
    assert sim.calls == [] and "forbidden" not in all_stored(client)
    chat.send("Hello").result(30)
    assert [message.text for message in chat.history()][:1] == ["Hello"]


@pytest.mark.parametrize("named", [[Hook(name="mask_message", on="message")], []])
def test_a_worker_runs_the_hooks_that_a_client_only_names_or_lacks(sim, cluster, named):
    class app:
        bot = agent(hooks=[mask_message])

    cluster.start_inner_worker(app)
    client = cluster.client()
    client.session(agent(hooks=named)).send(f"Is it {CARD}?").result(30)
    assert "Is it [card]?" in sent(sim)
    assert CARD not in sent(sim) + all_stored(client)


def test_a_pipelines_shared_input_is_screened_too(sim, client):
    bot = agent(hooks=[mask_message])
    steps = [Step(name, agent=bot, task=f"{name}: {{{{doc}}}}") for name in "ab"]
    client.submit(Pipeline(name="p", steps=steps), {"doc": f"Card {CARD}. " * 400}).result(30)
    assert len(sim.calls) == 2 and "[card]" in sent(sim) and CARD not in sent(sim)


@pytest.mark.parametrize("point", ["message", "before_tool", "after_tool", "answer"])
@pytest.mark.parametrize("fault", ["raises", "wrong type", "hangs"])
def test_a_hook_that_fails_blocks(sim, client, point, fault, caplog):
    async def broken(ctx, *values):
        if fault == "hangs":
            await asyncio.sleep(30)
        return 7 if fault == "wrong type" else {}[CARD]

    bot = agent(tools=[account], hooks=[hook(point, timeout_seconds=0.1)(broken)])
    sim.script = replies(*([ToolCall("account")] if "tool" in point else [CARD]))
    job = client.run(bot, "Go.")
    if "tool" in point:
        job.result(30)
        (result,) = sim.calls[-1].request.tool_results
        assert result.is_error and "broken" in result.text
    else:
        with pytest.raises(JobBlocked, match="broken"):
            job.result(30)
    assert CARD not in all_stored(client) + caplog.text
    assert job.info().usage.usd == pytest.approx(sim.usd)


def test_a_hook_changes_or_stops_a_call_and_the_model_sees_only_its_own_arguments(sim, client):
    @hook("before_tool")
    def own_account(ctx, call):
        if call.input["name"] == "?":
            raise Retry("Give a name.")
        return {"name": ctx.deps["name"]} if call.input["name"] == "me" else Block("Not yours.")

    @hook("after_tool")
    def length(ctx, call, text):
        return str(text.startswith(call.input["name"]) and len(call.input["name"]))

    calls = [ToolCall("account", {"name": name}) for name in ("me", "other", "?")]
    sim.script = replies(Reply(tool_calls=calls))
    bot = agent(tools=[account], hooks=[own_account, length])
    job = client.run(bot, "Go.", deps={"name": "hush-hush"})
    job.result(30)
    results = [result.text for result in sim.calls[-1].request.tool_results]
    assert results == ["9", "Not run: Not yours.", "Not run: Give a name."]
    assert "hush-hush" not in sent(sim) + all_stored(client, but=("wf:blob:",))


def test_an_answer_is_asked_for_again_and_only_the_accepted_one_is_shown(sim, client):
    @hook("answer")
    def polite(ctx, text):
        if "please" not in text:
            raise Retry("Say please.")

    sim.script = replies(f"Pay {CARD}.", "Pay, please.", "No.", "No.", "No.", "please")
    chat = client.session(agent(hooks=[polite, mask_answer]))
    job = chat.send("Go.")
    assert "".join(event.text for event in job.events()) == job.result(30).text == "Pay, please."
    assert "Say please." in sim.calls[1].request.last_text
    assert [message.text for message in chat.history()] == ["Go.", "Pay, please."]
    assert CARD not in all_stored(client)

    job = chat.send("Again.")
    with pytest.raises(JobBlocked, match="Say please"):
        job.result(30)
    assert job.resume().result(30).text == "please"


def test_an_answer_that_is_cut_off_is_reviewed_whole(sim, client):
    sim.script = replies(Reply(f"{CARD} and {CARD[:8]}", stop_reason="max_tokens"), CARD[8:])
    job = client.run(agent(hooks=[mask_answer]), "Go.")
    assert job.result(30).text == "".join(e.text for e in job.events()) == "[card] and [card]"
    assert [message.text for message in job.transcript()] == ["Go.", "[card] and [card]"]
    assert CARD not in all_stored(client)


def test_a_hook_on_a_typed_answer_can_count_on_its_type(sim, client):
    class Price(BaseModel):
        usd: int

    @hook("answer")
    def capped(ctx, text):
        return Price(usd=min(50, Price.model_validate_json(text).usd)).model_dump_json()

    sim.script = replies("I cannot say.", 'Here:\n```json\n{"usd": 80}\n```')
    assert client.run(agent(output=Price, hooks=[capped]), "Go.").result(30).data == Price(usd=50)


def test_a_reply_is_charged_when_its_job_is_cancelled_during_a_hook(sim, client):
    began, release = threading.Event(), threading.Event()

    @hook("answer")
    def slow(ctx, text):
        began.set()
        release.wait(30)

    job = client.run(agent(hooks=[slow]), "Go.")
    assert began.wait(30)
    job.cancel()
    client.close()
    release.set()
    with type(client)() as reader:
        usage = reader.usage()
    assert (usage.usd, usage.usd_estimated) == (pytest.approx(sim.usd), 0)


def test_hooks_are_named_in_yaml_and_a_wrong_one_is_refused_where_it_is_defined(tmp_path):
    (tmp_path / "rules.py").write_text(
        "from warmfront import hook\n@hook('answer')\ndef loud(ctx, text): return text.upper()\n"
    )
    file = tmp_path / "bot.yaml"
    file.write_text("app: rules.py\nname: bot\nmodel: claude-sonnet-5-6\nhooks: [loud]\n")
    assert load(file).hooks[0].function(None, "a") == "A"
    with pytest.raises(InvalidRequest, match=r"must take \(ctx, call, text\)"):
        hook("after_tool")(lambda text: text)
    with pytest.raises(InvalidRequest, match="Say where"):
        hook(masked)


def test_a_history_that_missed_a_workers_hook_is_not_sent(sim, cluster):
    class app:
        bot = agent(hooks=[mask_message])

    cluster.start_inner_worker(app)
    chat = cluster.client().session(agent(), history=[{"role": "user", "content": CARD}])
    with pytest.raises(JobFailed, match="imported without the agent's hook 'mask_message'"):
        chat.send("Hello").result(30)
    assert sim.calls == []
