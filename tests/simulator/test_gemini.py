import pytest
from google.genai import errors, types
from google.oauth2.credentials import Credentials

from warmfront.simulator import Reply, ToolCall, ToolResult

FLASH = "gemini-3.8-flash"
TOOLS = [
    {"function_declarations": [{"name": "quote", "parameters_json_schema": {"type": "object"}}]}
]


def words(tokens, letter="x"):
    return letter * (4 * tokens)


def user(*parts):
    return {"role": "user", "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}


def answer(call, **changes):
    response = {"id": call.id, "name": call.name, "response": {"output": "42"}}
    return {"function_response": response | changes}


@pytest.fixture
def generate(gemini):
    def generate(contents, model=FLASH, **config):
        return gemini.models.generate_content(model=model, contents=contents, config=config)

    return generate


@pytest.fixture
def create_cache(gemini):
    def create(tokens=10_000, model=FLASH, **config):
        config = {"system_instruction": words(tokens), **config}
        return gemini.caches.create(model=model, config=config)

    return create


def test_a_reply_is_billed_with_its_thoughts(sim, generate):
    sim.queue(Reply(words(10), thinking=words(30, "t")))
    response = generate(words(100), thinking_config={"include_thoughts": True})
    usage = response.usage_metadata
    assert response.text == words(10)
    assert response.parts[0].thought
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (100, None)
    assert (usage.candidates_token_count, usage.thoughts_token_count) == (10, 30)
    assert sim.usd == pytest.approx((100 * 1.5 + 40 * 7.5) / 1e6)

    again = generate([user(words(100)), response.candidates[0].content, user("more")])
    assert again.usage_metadata.prompt_token_count == 100 + 40 + 1


def test_a_stream_ends_with_the_signature_and_the_usage(sim, gemini, generate):
    sim.queue("one two three four")
    chunks = list(gemini.models.generate_content_stream(model=FLASH, contents="go"))
    assert [chunk.text for chunk in chunks] == ["one t", "wo th", "ree f", "our", ""]
    assert chunks[-1].parts[0].thought_signature
    assert chunks[-1].candidates[0].finish_reason == "STOP"
    assert chunks[-1].usage_metadata.candidates_token_count == 5

    generate([user("go"), *(chunk.candidates[0].content for chunk in chunks), user("on")])
    assert sim.calls[-1].request.step == 1


def test_output_is_cut_and_an_unfinished_call_is_not_sent(sim, generate):
    sim.queue(Reply(words(8), [ToolCall("quote", {"ticker": "NVDA"})]))
    response = generate("go", max_output_tokens=10)
    assert (response.text, response.function_calls) == (words(8), None)
    assert response.candidates[0].finish_reason == "MAX_TOKENS"
    assert sim.calls[0].output == 10


def test_calls_need_their_signature_and_their_responses(sim, generate):
    sim.queue([ToolCall("quote", {"ticker": "NVDA"}), ToolCall("quote", {"ticker": "AMD"})])
    response = generate("go", tools=TOOLS)
    turn, (first, second) = response.candidates[0].content, response.function_calls
    assert [bool(part.thought_signature) for part in turn.parts] == [True, False]
    answers = user(answer(first), answer(second, response={"error": "closed"}))

    generate([user("go"), turn, answers], tools=TOOLS)
    request = sim.calls[-1].request
    assert request.tool_results == [ToolResult("quote", "42"), ToolResult("quote", "closed", True)]
    assert (request.tools, request.user_text, request.last_text) == (["quote"], "go", "")

    def signed(signature):
        part = types.Part(function_call=first, thought_signature=signature)
        return types.Content(role="model", parts=[part, turn.parts[1]])

    for tail, message in [
        ([turn, user(answer(first))], "number of function response parts"),
        ([turn, user(answer(first)), user(answer(second))], "number of function response parts"),
        ([turn, user(answer(second), answer(first))], "must have its id and name"),
        ([signed(None), answers], "missing a thought_signature"),
        ([signed(b"made up"), answers], "Corrupted thought signature"),
        ([turn], "ending with a model turn"),
    ]:
        with pytest.raises(errors.ClientError, match=message):
            generate([user("go"), *tail])
    assert len(sim.rejections) == 6

    generate([user("go"), signed(b"skip_thought_signature_validator"), answers])
    generate([user("go"), signed("skip_thought_signature_validator"), answers])
    generate([user("go"), signed(None), answers, user("an earlier turn needs no signature")])


def test_implicit_caching_reads_whole_pages_of_a_recent_prefix(sim, clock, generate):
    sim.implicit_hit_rate = 1.0
    generate(words(10_000) + "first")
    usage = generate(words(10_000) + "second").usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (10_002, 8_192)
    assert sim.calls[-1].usd == pytest.approx((1_810 * 1.5 + 8_192 * 0.15 + 7 * 7.5) / 1e6)

    generate(words(5_000) + words(5_000, "y"))
    generate(words(4_000))
    generate(words(10_000), model="gemini-4-neon")
    clock.now += 301
    generate(words(10_000))
    sim.evict()
    generate(words(10_000))
    assert [call.cache_read for call in sim.calls[2:]] == [4_096, 0, 0, 0, 0]


def test_implicit_misses_repeat_from_run_to_run(sim, generate):
    for _ in range(21):
        generate(words(5_000))
    assert [i for i, call in enumerate(sim.calls) if not call.cache_read] == [0, 10, 16, 17, 19]


def test_an_explicit_cache_costs_creation_storage_and_reads(sim, clock, create_cache, generate):
    cache = create_cache(ttl="1800s", display_name="desk")
    assert cache.expire_time.timestamp() == clock.now + 1800
    assert sim.gemini_caches[cache.name].display_name == "desk"
    assert (sim.calls[0].kind, sim.usd) == ("cache_create", pytest.approx(0.015))

    usage = generate("next", cached_content=cache.name).usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (10_001, 10_000)
    assert sim.calls[1].request.text == words(10_000) + "\nnext"

    calls = sim.usd
    clock.now += 900
    assert sim.usd - calls == pytest.approx(0.0025)
    clock.now += 9_000
    with pytest.raises(errors.ClientError, match="CachedContent not found") as caught:
        generate("next", cached_content=cache.name)
    assert caught.value.code == 403
    assert sim.usd - calls == pytest.approx(0.005)
    assert sim.gemini_caches == {}


def test_caches_are_listed_extended_and_deleted(sim, clock, gemini, create_cache):
    names = [create_cache(2_000).name for _ in range(5)]
    pager = gemini.caches.list(config={"page_size": 2})
    assert len(pager.page) == 2
    assert [cache.name for cache in pager] == names

    gemini.caches.update(name=names[0], config={"ttl": "7200s"})
    gemini.caches.delete(name=names[1])
    del sim.gemini_caches[names[2]]
    assert [cache.name for cache in gemini.caches.list()] == [names[0], *names[3:]]
    created = sim.usd
    clock.now += 3_600
    assert list(sim.gemini_caches) == [names[0]]
    assert gemini.caches.get(name=names[0]).usage_metadata.total_token_count == 2_000
    assert sim.usd - created == pytest.approx(3 * 0.002)


def test_what_explicit_caching_refuses(create_cache, generate, make_gemini):
    name = create_cache().name
    stable = make_gemini("v1")
    for attempt, message in [
        (lambda: create_cache(1_000), "min_total_token_count=1024"),
        (lambda: create_cache(model="gemini-4-neon"), "not supported"),
        (lambda: create_cache(display_name="n" * 129), "displayName"),
        (lambda: create_cache(ttl="-1s"), "future"),
        (lambda: generate("go", cached_content=name, tools=TOOLS), "can not be used"),
        (lambda: generate("go", cached_content=name, system_instruction="s"), "can not be used"),
        (lambda: generate("go", "gemini-3.7-flash", cached_content=name), "has to be the same"),
        (lambda: stable.caches.get(name=name), "Use v1beta"),
        (
            lambda: stable.models.generate_content(
                model=FLASH, contents="go", config={"cached_content": name}
            ),
            "Use v1beta",
        ),
    ]:
        with pytest.raises(errors.ClientError, match=message):
            attempt()
    assert stable.models.generate_content(model=FLASH, contents="go").text


def test_vertex_paths(sim, make_gemini):
    vertex = make_gemini(
        "v1", vertexai=True, project="p", location="global", credentials=Credentials("test")
    )
    cache = vertex.caches.create(model=FLASH, config={"contents": words(2_100), "tools": TOOLS})
    vertex.models.generate_content(
        model=FLASH, contents="go", config={"cached_content": cache.name}
    )
    assert cache.name.startswith("projects/p/locations/global/cachedContents/")
    assert sim.calls[-1].cache_read == cache.usage_metadata.total_token_count
    assert sim.calls[-1].request.tools == ["quote"]


def test_media_has_a_fixed_size_and_the_window_a_limit(sim, generate):
    image = types.Part.from_bytes(data=b"\x89" * 50_000, mime_type="image/png")
    assert generate([image]).usage_metadata.prompt_token_count == 1_500
    sim.models[FLASH].window = 1_000
    with pytest.raises(errors.ClientError, match="exceeds the maximum number of tokens allowed"):
        generate([image])
