"""Structure and accounting over both of llama.cpp's protocols. The wording is the model's own."""

import pytest
from pydantic import BaseModel

from support.waiting import events_of
from warmfront import Agent, Compaction, ContextPolicy, JobFailed, ModelSettings, Pipeline, Step

pytestmark = pytest.mark.parametrize("model", ["chat-completions", "messages"])
BRIEF = ModelSettings(stop_sequences=[".", "?", "!", ":"])


def agent(model, **fields):
    fields = {"instructions": "Answer in one word.", "settings": BRIEF, **fields}
    return Agent(name="bot", model=model, **fields)


@pytest.fixture
def check_bill(server):
    """Checks a usage against the server's own counters of what it has read and written."""

    def counters():
        lines = (line.split() for line in server.get("/metrics").text.splitlines())
        found = {line[0].removeprefix("llamacpp:"): line[1] for line in lines}
        return int(found["prompt_tokens_total"]), int(found["tokens_predicted_total"])

    before = counters()

    def check(usage):
        read, written = (now - then for now, then in zip(counters(), before, strict=True))
        assert (usage.uncached, usage.output, usage.usd_estimated) == (read, written, 0)
        assert usage.usd == pytest.approx((read + 0.1 * usage.cache_read + 4 * written) / 1e6)

    return check


def test_a_chat_streams_and_reads_its_cache(client, check_bill, model):
    chat = client.session(agent(model))
    jobs = [chat.send(f"What is the capital of {land}?") for land in ("France", "Japan")]
    first, second = (job.result() for job in jobs)
    for job, result in zip(jobs, (first, second), strict=True):
        assert result.text.strip() and "".join(event.text for event in job.events()) == result.text
    assert second.usage.cache_read >= first.usage.prompt and second.usage.uncached > 0
    check_bill(chat.usage())


class Answer(BaseModel):
    is_capital: bool


def test_a_typed_result(client, check_bill, model):
    settings = ModelSettings(stop_sequences=[".", "?"])
    typed = agent(model, instructions="", settings=settings, output=Answer, output_retries=1)
    job = client.run(typed, 'Repeat this JSON: {"is_capital": true}')
    try:
        assert isinstance(job.result().data, Answer)
    except JobFailed as failed:
        # Over Messages the server ignores the schema, and a model this small may too.
        assert model == "messages" and failed.failure.kind in ("invalid_output", "truncated")
    check_bill(job.snapshot().usage)


def test_a_compaction_in_a_small_window(client, check_bill, model):
    compaction = Compaction(
        context_tokens=1000,
        threshold_percent=35,
        keep_recent_messages=1,
        keep_recent_tokens=0,
        summary_words=20,
        user_message_chars=0,
        prompt="Say in one short sentence what this conversation is about.",
        replace_instructions=True,
    )
    chat = client.session(
        agent(model, context=ContextPolicy(compaction=compaction, rehydrate_chars=0))
    )
    for animal in ("cat", "dog", "fox", "owl"):
        story = f"The {animal} walked along the river and looked at the water. " * 8
        assert chat.send(f"{story}Which animal was it?").result().text.strip()
    calls = [event.data for event in events_of(chat, "model.request.completed")]
    assert events_of(chat, "context.compacted") and "summary" in [call["kind"] for call in calls]
    assert max(call["usage"]["total"] for call in calls if call["kind"] == "step") < 1000
    check_bill(chat.usage())


def test_a_pipeline(client, check_bill, model):
    bot = agent(model)
    steps = [
        Step("capitals", agent=bot, map_over="lands", task="What is the capital of {{item}}?"),
        Step("first", agent=bot, needs=["capitals"], task="Name one city in: {{capitals}}"),
    ]
    job = client.submit(Pipeline(name="atlas", steps=steps), {"lands": ["Italy", "Spain"]})
    result = job.result()
    assert result.text.strip() and result.outputs["capitals"].usage.calls >= 2
    assert sum(step.usage.usd for step in result.outputs.values()) == pytest.approx(
        result.usage.usd
    )
    check_bill(result.usage)
