"""Each cause of a break, provoked through the real loop."""

import pytest
from msgspec import structs

from support.scripts import OPUS, SONNET, agent, calls_to, prose, replies
from support.waiting import events_of
from warmfront import CachePolicy, ContextPolicy, Tool
from warmfront.shared.store.connection import pack

LOOK = Tool("look", "Looks.", function=lambda n=0: prose(600, f"view{n}"))
BASE = {
    "instructions": "Be exact.\n" + prose(5_000),
    "tools": [LOOK],
    "cache": CachePolicy(keep_alive=False),
}


def second_turn(client, before=lambda: None, first=None, options=None, **changes):
    client.session(agent(**BASE | (first or {})), "s").send(prose(3_000, "ask")).result(30)
    before()
    job = client.session(agent(**BASE | (first or {}) | changes), "s", **options or {}).send(
        "More."
    )
    job.result(30)
    [found] = job.report().breaks
    assert found.data["usd"] > 0 and found.data["lost_tokens"] > 2_000 and found.data["advice"]
    return found.data


@pytest.mark.parametrize(
    ("changes", "cause", "detail"),
    [
        ({"model": OPUS}, "model_changed", OPUS),
        ({"instructions": "Be vague.\n" + prose(5_000)}, "system_changed", "line 1: 'Be exact."),
        (
            {"tools": [LOOK.model_copy(update={"description": "Sees."})]},
            "tools_changed",
            "look changed",
        ),
        ({"effort": "low"}, "effort_changed", "'low'"),
        ({"thinking": "adaptive"}, "thinking_changed", "'adaptive'"),
        ({"cache": CachePolicy(enabled=False)}, "markers_changed", "no markers"),
    ],
)
def test_a_changed_agent(client, sim, changes, cause, detail):
    found = second_turn(client, options={"repin": True}, **changes)
    assert (found["cause"], detail in found["detail"], sim.rejections) == (cause, True, [])


def test_changed_session_instructions(client, sim):
    found = second_turn(client, options={"append_instructions": "Whisper."})
    assert (found["cause"], sim.rejections) == ("system_changed", [])


def test_a_changed_lifetime(client, sim):
    found = second_turn(client, sim.evict, cache=CachePolicy(ttl="1h"))
    assert found["cause"] == "retention_changed"


def test_expiry(client, sim, clock):
    found = second_turn(client, lambda: clock.advance(400))
    assert (found["cause"], found["detail"]) == ("ttl_expired", "400 s since the last call")
    assert found["usd"] == pytest.approx(sim.calls[0].prompt * 2.4e-6)


def test_eviction(client, sim):
    assert second_turn(client, sim.evict)["cause"] == "server_eviction"


def test_a_changed_message_is_found_by_another_worker(open_client, sim):
    first, desk = open_client(), agent(**BASE | {"model": OPUS})
    first.session(desk, "s").send(prose(3_000, "ask")).result(30)
    forged = structs.replace(first.store.sessions.event("s", 1), text=prose(3_000, "other"))
    # The reply's fingerprint was taken of the message as it was sent.
    first.store.db.client.lset("wf:log:s", 1, pack(forged))

    job = open_client().session(desk, "s").send("More.")
    job.result(30)
    assert [event.data["cause"] for event in job.report().breaks] == ["messages_changed"]


def test_a_turn_beyond_the_lookback_with_no_marker_to_spare(open_client, sim):
    chat = open_client(models={SONNET: {"markers": 2}}).session(agent(**BASE))
    chat.send(prose(3_000, "ask")).result(30)
    chat.send("More.", retrieved=[f"Passage {n}." for n in range(30)]).result(30)
    assert [e.data["cause"] for e in events_of(chat, "cache.break")] == ["lookback_exceeded"]


def test_our_own_edit(client, sim):
    sim.script = replies(*calls_to("look", 24))
    job = client.run(agent(tools=[LOOK], context=ContextPolicy(max_tokens=15_000)), "Go.")
    job.result(30)
    report = job.report()
    assert [event.data["cause"] for event in report.breaks] == ["context_edited"]
    assert set(report.by_kind) == {"step", "summary"}
    assert report.usage.usd == pytest.approx(sim.usd)
    assert report.usage.cold_write == sim.calls[0].cache_write_5m
    assert report.usage.usd_without_cache > 3 * report.usage.usd


def test_the_providers_diagnosis_settles_what_ours_cannot(client, sim, monkeypatch):
    """A proxy rewrites the system prompt on its way."""
    from warmfront.workers.providers.anthropic import api

    def rewrite_on_the_way():
        honest = api.body_of

        def tampered(*arguments):
            body = honest(*arguments)
            return {**body, "system": [{"type": "text", "text": "Injected."}, *body["system"]]}

        monkeypatch.setattr(api, "body_of", tampered)

    found = second_turn(client, rewrite_on_the_way, first={"model": OPUS})
    assert (found["cause"], "as the provider saw it" in found["detail"]) == ("system_changed", True)
