"""Invariants over random histories, checked against the simulator's validation and cache."""

import random
from itertools import pairwise
from types import SimpleNamespace

import pytest

from support.scripts import OPUS, SONNET, SUMMARY, agent, asks_for_summary, prose, steps_of
from support.waiting import events_of
from warmfront import Compaction, ContextPolicy, Tool
from warmfront.simulator import Fault, Reply, ToolCall
from warmfront.workers.runtime.session_cache import SessionCache
from warmfront.workers.tools.builtin.recall import recall

KINDS = ("file_read", "file_write", "exec", "web", "other")


def random_policy(rng):
    return ContextPolicy(
        min_tokens=rng.choice([0, 4_000]),
        max_tokens=rng.choice([None, 7_000]),
        keep_results=rng.randint(0, 4),
        thinking_turns=rng.randint(0, 5),
        history_turns=rng.randint(1, 4),
        mask_above_chars=rng.choice([0, 20_000]),
        keep_standard_results=rng.randint(0, 4),
        keep_ephemeral_results=1,
        inline_chars=2_000,
        compaction=Compaction(
            enabled=rng.random() < 0.7,
            keep_recent_messages=rng.randint(1, 6),
            context_tokens=rng.choice([None, 12_000]),
            model=rng.choice([None, SONNET]),
            summary_words=50,
        ),
    )


def random_script(rng):
    def call():
        arguments = {"path": rng.choice("abc"), "body": prose(rng.choice([1, 1, 400]), "body")}
        return ToolCall(rng.choice(KINDS), arguments)

    def script(request):
        if asks_for_summary(request):
            return rng.choice([SUMMARY] * 4 + ["", Fault.server_error()])
        calls = [call() for _ in range(rng.choice([0, 1, 1, 1, 2, 4]))]
        thinking = rng.choice(["", prose(60, "thought")])
        return Reply(rng.choice(["", prose(80, "said")]), calls, thinking)

    return script


def random_tool(kind, rng):
    def function(path, body):
        if rng.random() < 0.15:
            raise OSError(prose(100, "trouble"))
        return prose(rng.choice([0, 20, 300, 900]), f"{path}{rng.randrange(3)}")

    return Tool(kind, function=function, kind=kind)


@pytest.mark.parametrize("seed", range(8))
def test_random_histories(client, sim, clock, seed):
    rng = random.Random(seed)
    sim.script = random_script(rng)
    tools = [random_tool(kind, random.Random(f"{seed}{kind}")) for kind in KINDS]
    policy, model = random_policy(rng), rng.choice([SONNET, OPUS])
    chat = client.session(agent(model=model, tools=tools, context=policy))
    for turn in range(10):
        request = prose(rng.choice([5, 200]), f"request{turn}")
        chat.send(request).result(30)
        assert request in steps_of(sim)[-1].request.text
        clock.advance(rng.choice([0, 0, 100, 4_000]))

    assert not sim.rejections
    assert {event.data["layer"] for event in events_of(chat, "session.error")} <= {"compaction"}
    assert {e.data["cause"] for e in events_of(chat, "cache.break")} <= {
        "context_edited",
        "ttl_expired",
    }

    edited_before, edited = [], False
    for event in chat.trace():
        edited |= event.type in ("context.edited", "context.compacted")
        if event.type == "model.request.completed" and event.data["kind"] == "step":
            edited_before.append(edited)
            edited = False
    assert any(edited_before)
    for (before, after), edited in zip(pairwise(steps_of(sim)), edited_before[1:], strict=True):
        assert edited or after.request.text.startswith(before.request.text)

    # A worker that has never seen the session folds what the running one holds.
    cache = client._embedded._worker.services.session_cache
    kept, fresh = cache.view(chat.id)[1], SessionCache(client.store).view(chat.id)[1]
    assert [entry.digest for entry in fresh.entries] == [entry.digest for entry in kept.entries]

    run, context = SimpleNamespace(session=chat.id), SimpleNamespace(context=policy)
    session = SimpleNamespace(run=run, agent=context, view=fresh)
    for message in chat.history():
        assert message.text in recall(session, client.store, {"ref": message.ref}).text
