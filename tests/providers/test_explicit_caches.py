"""Gemini's explicit caches, from their creation to their release."""

import threading

import httpx2
import pytest

from support.scripts import agent, calls_to, prose, replies
from support.waiting import events_of, wait_until
from warmfront import Budget, CachePolicy, JobFailed, Pipeline, Step, tool
from warmfront.simulator import Fault, ToolCall
from warmfront.workers.providers.gemini import api

FLASH = "gemini-3.8-flash"
RULES = prose(20_000, "rule")


@tool
def page(n: int) -> str:
    """One page of a book."""
    return prose(200, f"p{n}")


def cached(explicit="always", warm_up=True, **fields):
    policy = CachePolicy(explicit=explicit, warm_up=warm_up)
    return agent(**{"model": FLASH, "instructions": RULES, "cache": policy, **fields})


def creations(sim):
    return [call for call in sim.calls if call.kind == "cache_create"]


def caches_used(sim):
    return [call.request.body.get("cachedContent") for call in sim.calls if call.kind == "reply"]


def assert_all_released(sim, client):
    client.run_due()
    assert not sim.gemini_caches
    assert client.usage().usd == pytest.approx(sim.usd, abs=1e-7)


def test_fifty_runs_that_want_one_cache_create_one(sim, client, clock):
    sim.prefill_seconds = 0.3
    eager = cached(warm_up=False)
    for job in [client.run(eager, f"Question {n}") for n in range(50)]:
        job.result()
    assert len(creations(sim)) == 1
    assert caches_used(sim) == list(sim.gemini_caches) * 50
    assert not {"systemInstruction", "tools", "toolConfig"} & sim.calls[-1].request.body.keys()
    assert RULES in sim.calls[-1].request.text
    clock.advance(301)
    assert_all_released(sim, client)


def test_a_cache_is_for_one_model_and_one_prefix(sim, client, clock):
    variants = [{}, {"model": "gemini-3.7-flash"}, {"tools": [page]}, {"role": "Be brief."}, {}]
    for fields in variants:
        client.run(cached(**fields), "Go").result()
    used = caches_used(sim)
    assert len(set(used)) == 4 and used[0] == used[-1] and all(used)


def test_no_cache_is_made_where_none_can_be_or_would_pay(sim, client, clock):
    for one in [
        cached(model="gemini-4-neon"),
        cached(instructions=prose(800)),
        cached("never", tools=[page]),
        cached("auto"),
        cached(cache=CachePolicy(enabled=False, explicit="always")),
        cached(model="claude-sonnet-5-6"),
    ]:
        client.run(one, "Go").result()
    assert caches_used(sim) == [None] * 6 and not creations(sim)


def test_a_wave_gets_a_cache_and_a_pair_does_not(sim, client, clock):
    sim.implicit_hit_rate = 1
    for width, made in ((2, 0), (8, 1)):
        reader = cached("auto", instructions="Read.")
        step = Step("read", agent=reader, task="{{item}} in {{doc}}", map_over="topics")
        inputs = {"doc": prose(24_500, f"doc{width}"), "topics": list(range(width))}
        job = client.submit(Pipeline(name="wave", steps=[step]), inputs)
        job.result()
        assert len(creations(sim)) == made
    assert all(caches_used(sim)[2:]) and creations(sim)[0].prompt > 24_500
    assert job.report().by_kind["cache"].cache_write == creations(sim)[0].prompt
    clock.now += 20
    assert_all_released(sim, client)


def test_steady_jobs_come_to_share_a_cache_that_outlasts_each(sim, client, clock):
    for _ in range(14):
        client.run(cached("auto"), "Go").result()
        clock.advance(5)
    assert len(creations(sim)) == 1 and all(caches_used(sim)[-3:])
    clock.advance(300)
    assert_all_released(sim, client)


def test_a_long_loop_moves_its_history_into_new_caches(sim, client, clock):
    @tool
    def slow_page(n: int) -> str:
        """One page of a book."""
        clock.advance(10)
        live.append(len(sim.gemini_caches))
        return prose(200, f"p{n}")

    live = []
    sim.script = replies(*calls_to("slow_page", 45, thinking="Next."))
    job = client.run(cached("auto", tools=[slow_page]), "Read")
    job.result()
    sizes = [call.prompt for call in creations(sim)]
    assert 2 <= len(sizes) <= 4 and sizes == sorted(set(sizes)) and max(live) == 1
    seen = sim.calls[-1].request.text
    assert [seen.count(f"p{n} 0 ") for n in range(45)] == [1] * 45
    assert events_of(job, "cache.extended") and not events_of(job, "cache.break")
    assert_all_released(sim, client)
    spent = next(use.spent for use in client.budgets() if use.scope == "agent")
    assert spent["usd_per_hour"] == pytest.approx(sim.usd, abs=1e-7)


def test_implicit_misses_are_no_breaks_and_are_learned_from(sim, client, clock):
    def ends_with_a_cache(hit_rate, model):
        sim.calls.clear()
        sim.implicit_hit_rate, sim.script = hit_rate, replies(*calls_to("big_page", 20))
        job = client.run(cached("auto", model=model, instructions="Read.", tools=[big_page]), "Go")
        job.result()
        assert not events_of(job, "cache.break") and not events_of(job, "cache.unstable")
        return any(caches_used(sim)[-5:])

    @tool
    def big_page(n: int) -> str:
        """One page of a book."""
        return prose(1_200, f"p{n}")

    assert not ends_with_a_cache(1.0, FLASH)
    assert ends_with_a_cache(0.3, "gemini-3.7-flash")


def test_a_chat_keeps_its_cache_until_it_closes_or_idles(sim, client, clock):
    chat = client.session(cached())
    for _ in range(4):
        chat.send("More").result()
        clock.advance(200)
    assert len(creations(sim)) == len(sim.gemini_caches) == 1
    clock.advance(101)
    assert_all_released(sim, client)

    chat.send("I am back").result()
    clock.advance(30)
    assert len(creations(sim)) == 2 and sim.gemini_caches
    chat.close()
    assert_all_released(sim, client)
    assert chat.usage().usd == pytest.approx(sim.usd, abs=1e-7)
    assert not events_of(chat, "model.request.failed")


def test_a_cache_stays_for_the_sessions_that_still_hold_it(sim, client, clock):
    chats = [client.session(cached()) for _ in range(2)]
    for chat in chats:
        chat.send("Hello").result()
    chats[0].close()
    client.run_due()
    assert len(sim.gemini_caches) == 1
    chats[1].delete()
    assert_all_released(sim, client)


def test_closing_the_client_releases_its_caches(sim, client, clock):
    client.run(cached(), "Go").result()
    assert sim.gemini_caches
    client.close()
    assert not sim.gemini_caches


def test_a_cache_that_has_gone_is_made_again_once(sim, client, clock, monkeypatch):
    chat = client.session(cached(tools=[page]))
    chat.send("One").result()
    sim.evict()
    chat.send("Two").result()
    assert len(creations(sim)) == len(set(caches_used(sim))) == 2

    def create_and_lose(*arguments):
        made = create(*arguments)
        sim.evict()
        return made

    create = api.Gemini.create_cache
    monkeypatch.setattr(api.Gemini, "create_cache", create_and_lose)
    sim.evict()
    chat.send("Three").result()
    whole = sim.calls[-1].request
    assert len(creations(sim)) == 3
    assert "cachedContent" not in whole.body and RULES in whole.system and "page" in whole.tools
    assert_all_released(sim, client)


def test_a_refused_cache_is_not_asked_for_again_and_fails_nothing(sim, client, clock):
    sim.models[FLASH].min_explicit_tokens = 32_768
    for job in [client.run(cached(warm_up=False), "Go") for _ in range(5)]:
        job.result()
    client.run(cached(), "Go").result()
    assert len(sim.rejections) == 1 and caches_used(sim) == [None] * 6
    assert_all_released(sim, client)


def test_a_call_that_is_refused_only_with_its_cache_goes_out_whole(sim, client, clock):
    chat = client.session(cached())
    chat.send("One").result()
    next(iter(sim.gemini_caches.values())).model = "models/gemini-3.7-flash"
    for text in ("Two", "Three"):
        chat.send(text).result()
    assert caches_used(sim)[1:] == [None, None] and len(sim.rejections) == 1
    assert_all_released(sim, client)


def test_a_cache_never_takes_the_budget_that_the_call_needs(sim, client, clock):
    for usd, made in ((0.05, 0), (0.07, 1)):
        capped = cached(max_tokens=100, budget=Budget(usd_per_run=usd))
        assert client.run(capped, "Go").result().usage.usd <= usd
        assert len(creations(sim)) == made


def test_a_failed_run_releases_its_cache(sim, client, clock):
    sim.script = replies(Fault.bad_key())
    with pytest.raises(JobFailed):
        client.run(cached(), "Go").result()
    assert sim.gemini_caches
    assert_all_released(sim, client)


def others_cache(sim, label):
    body = {"model": f"models/{FLASH}", "contents": [{"parts": [{"text": prose(1100)}]}]}
    url = f"{sim.url}/v1beta/cachedContents?key=any"
    with httpx2.Client(trust_env=False, verify=False) as http:
        return http.post(url, json=body | {"displayName": label}).json()["name"]


def test_an_orphan_is_found_on_a_later_page_and_others_caches_stay(
    sim, client, open_client, clock, tmp_path, monkeypatch
):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    for label in ("", "another program", "warmfront-" + "0" * 32):
        others_cache(sim, label)
    open_client(home=tmp_path / "another deployment").session(cached()).send("Hello").result()
    client.session(cached(role="Another session.")).send("Hello").result()
    others = set(sim.gemini_caches)
    assert len(others) == 5

    sim.prefill_seconds = 600
    job = client.run(cached(), "Go")
    wait_until(lambda: len(sim.gemini_caches) == 6)
    client.run_due()
    assert len(sim.gemini_caches) == 6, "A cache that is being made is no orphan."
    job.cancel()
    wait_until(lambda: client.run_due() or len(sim.gemini_caches) == 5)
    assert set(sim.gemini_caches) == others
    assert wait_until(lambda: job.snapshot().usage.usd_estimated) >= creations(sim)[-1].usd


def test_the_caches_of_a_killed_worker_are_cleaned_up(sim, cluster):
    """One that it was using, and one that it had asked for and not yet heard of."""
    (doomed,) = cluster.start_workers()
    client, calling, killed = cluster.client(), threading.Event(), threading.Event()

    def script(request):
        calling.set()
        killed.wait(60)
        return ToolCall("recall", {"query": "rule"}) if request.step == 0 else "done"

    sim.script = script
    holding = client.run(cached(), "Go")
    assert calling.wait(60)
    sim.prefill_seconds = 600
    creating = client.run(cached(instructions=prose(5000)), "Go")
    wait_until(lambda: len(sim.gemini_caches) == 2)
    held, orphan = sim.gemini_caches
    doomed.kill()
    doomed.wait()
    sim.prefill_seconds = 0
    killed.set()

    cluster.start_inner_worker()
    assert holding.result(60).text == creating.result(60).text == "done"
    wait_until(lambda: not sim.gemini_caches)
    assert held in caches_used(sim)[-4:] and orphan not in caches_used(sim)
    assert len(creations(sim)) == 3
    assert client.usage().usd >= sim.usd
