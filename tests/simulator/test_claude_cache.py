import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.pictures import image_bytes
from warmfront.simulator import Fault, Reply

SONNET = "claude-sonnet-5-6"
TOOL = {"name": "quote", "description": "d" * 4_000, "input_schema": {"type": "object"}}
PNG = base64.b64encode(image_bytes()).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}


def text(tokens, letter="x", ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": letter * (4 * tokens), **marker}


@pytest.fixture
def send(claude):
    """Send one user message, and return its tokens as (read, 1h write, 5m write, uncached)."""

    def send(*blocks, history=(), **options):
        messages = [*history, {"role": "user", "content": list(blocks)}]
        options = {"model": SONNET, "max_tokens": 100, **options}
        usage = claude.messages.create(messages=messages, **options).usage
        return (
            usage.cache_read_input_tokens,
            usage.cache_creation.ephemeral_1h_input_tokens,
            usage.cache_creation.ephemeral_5m_input_tokens,
            usage.input_tokens,
        )

    return send


def test_each_part_of_a_prompt_has_its_price(sim, send):
    sim.script = lambda request: "four" * 10
    assert send(text(1_000, ttl="1h")) == (0, 1_000, 0, 0)
    blocks = text(1_000), text(200, ttl="1h"), text(30, ttl="5m"), text(4)
    assert send(*blocks) == (1_000, 200, 30, 4)
    second = (1_000 * 0.1 + 200 * 4 + 30 * 2.5 + 4 * 2 + 10 * 10) / 1e6
    assert sim.calls[1].usd == pytest.approx(second)
    assert sim.usd == pytest.approx(second + (1_000 * 4 + 10 * 10) / 1e6)


def test_entries_exist_only_at_markers_that_reach_the_minimum(send):
    assert send(text(511, ttl="5m")) == (0, 0, 0, 511)
    assert send(text(600), text(600, "a", "5m")) == (0, 0, 1_200, 0)
    assert send(text(600), text(600, "b", "5m")) == (0, 0, 1_200, 0)
    assert send(text(600), text(600, "b")) == (0, 0, 0, 1_200)
    assert send(text(600), text(600, "b"), cache_control={"type": "ephemeral"})[0] == 1_200


@pytest.mark.parametrize(("added", "read"), [(19, 1_000), (20, 0)])
def test_a_marker_looks_back_twenty_positions(send, added, read):
    send(text(1_000, ttl="5m"))
    assert send(text(1_000), *[text(1)] * (added - 1), text(1, ttl="5m"))[0] == read


def test_a_run_of_tool_blocks_is_one_position(send):
    send(text(1_000, ttl="5m"))
    calls = [{"type": "tool_use", "id": f"t{i}", "name": "q", "input": {}} for i in range(30)]
    results = [{"type": "tool_result", "tool_use_id": c["id"], "content": "ok"} for c in calls]
    history = [{"role": "user", "content": [text(1_000)]}, {"role": "assistant", "content": calls}]
    assert send(*results, history=history, cache_control={"type": "ephemeral"})[0] == 1_000


def test_a_read_renews_every_entry_along_it(clock, send):
    send(text(600, ttl="5m"), text(600, "a", "5m"))
    for _ in range(2):
        clock.now += 299
        assert send(text(600), text(600, "a", "5m"))[0] == 1_200
    assert send(text(600), text(600, "b", "5m"))[0] == 600
    clock.now += 300
    assert send(text(600), text(600, "b", "5m"))[0] == 0


def test_lifetime_counts_from_the_start_of_the_request(sim, clock, send):
    def slow(request):
        clock.now += 300
        return "done"

    sim.script = slow
    send(text(600, ttl="5m"))
    assert send(text(600, ttl="5m"))[0] == 0


@pytest.mark.parametrize("lenient", [False, True])
def test_a_1h_marker_does_not_upgrade_a_live_entry(sim, clock, send, lenient):
    sim.upgrade_live_entries = lenient
    send(text(600, ttl="5m"))
    assert send(text(600, ttl="1h")) == (600, 0, 0, 0)
    clock.now += 600
    assert send(text(600, ttl="1h"))[0] == (600 if lenient else 0)


@pytest.mark.parametrize("lenient", [False, True])
def test_an_entry_does_not_outlive_the_one_it_extends(sim, clock, send, lenient):
    sim.entries_outlive_parents = lenient
    send(text(600, ttl="5m"))
    assert send(text(600), text(50, ttl="1h")) == (600, 50, 0, 0)
    clock.now += 600
    send(text(600, ttl="5m"))
    assert send(text(600), text(50, ttl="1h"))[0] == (650 if lenient else 600)


def test_a_marker_inside_a_read_writes_for_free(send):
    send(text(600), text(600, "a", "5m"))
    assert send(text(600, ttl="5m"), text(600, "a", "5m")) == (1_200, 0, 0, 0)
    assert send(text(600), text(600, "b", "5m"))[0] == 600


def test_what_each_change_loses(sim, send):
    sim.thinking_change_loses_all = False
    base = {
        "model": "claude-opus-5",
        "tools": [TOOL | {"cache_control": {"type": "ephemeral"}}],
        "system": [text(1_000, "s", "5m")],
    }

    def read(*extra, **change):
        return send(text(1_000, ttl="5m"), *extra, **base | change)[0]

    read()
    tools = read() - 2_000
    assert tools > 1_000
    assert read(tool_choice={"type": "none"}) == tools + 1_000
    assert read(output_config={"effort": "low"}) == tools + 1_000
    assert read(IMAGE) == tools + 1_000
    assert read(system=[text(1_000, "t", "5m")]) == tools
    assert read(speed="fast") == tools
    assert read(model="claude-opus-4-8") == 0
    assert read(tools=[TOOL | {"name": "other"}]) == 0
    deferred = TOOL | {"name": "other", "defer_loading": True}
    assert read(tools=[*base["tools"], deferred]) == tools + 2_000

    sim.thinking_change_loses_all = True
    read()
    assert read(output_config={"effort": "low"}) == 0


def test_an_entry_is_readable_once_its_writers_response_begins(sim, claude, send):
    both_arrived = threading.Barrier(2, timeout=5)
    sim.script = lambda request: str(both_arrived.wait())
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(send, [text(600, ttl="5m")] * 2)) == [(0, 0, 600, 0)] * 2

    sim.queue(Reply("slow", decode_seconds=60), "quick")
    messages = [{"role": "user", "content": [text(700, ttl="5m")]}]
    with claude.messages.create(model=SONNET, max_tokens=9, messages=messages, stream=True) as slow:
        assert next(slow).type == "message_start"
        assert send(text(700, ttl="5m"))[0] == 700


def test_a_refused_call_writes_nothing_and_evict_drops_all(sim, send):
    sim.queue(Fault.overloaded())
    with pytest.raises(Exception, match="Overloaded"):
        send(text(600, ttl="5m"))
    assert send(text(600, ttl="5m"))[0] == 0
    sim.evict()
    assert send(text(600, ttl="5m"))[0] == 0


def test_a_ping_renews_without_asking_the_script(sim, clock, send):
    send(text(1_000, ttl="5m"))
    sim.queue(Reply("kept for later"))
    clock.now += 290
    assert send(text(1_000, ttl="5m"), max_tokens=0) == (1_000, 0, 0, 0)
    assert (sim.calls[1].kind, sim.calls[1].usd) == ("ping", pytest.approx(0.0001))
    clock.now += 290
    assert send(text(1_000, ttl="5m"))[0] == 1_000
    assert sim.calls[2].output == 4


def test_haikus_tier_counts_cached_tokens_and_reprices_the_whole_call(sim, send):
    send(text(100_000, ttl="5m"), model="claude-haiku-5-5", max_tokens=0)
    send(text(100_000, ttl="5m"), text(1), model="claude-haiku-5-5", max_tokens=0)
    assert [call.usd for call in sim.calls] == pytest.approx([0.0125, 0.0050005])


def test_expired_entries_are_dropped(sim, clock, send):
    for letter in "abcde":
        send(text(600, letter, "5m"))
        clock.now += 301
    assert len(sim._claude.cache) == 1


def test_diagnostics_name_the_first_difference(clock, claude):
    def create(previous, content="x", **change):
        return claude.messages.create(
            **{"model": SONNET, "system": [text(600, ttl="5m")], **change},
            messages=[{"role": "user", "content": [text(100, content, "5m")]}],
            max_tokens=10,
            diagnostics={"previous_message_id": previous},
        )

    first = create(None).id
    for change, reason, missed in [
        ({"content": "y"}, "messages_changed", 100),
        ({"system": [text(600, "s")]}, "system_changed", 700),
        ({"tools": [TOOL]}, "tools_changed", 700),
        ({"model": "claude-opus-5-6"}, "model_changed", 700),
    ]:
        found = create(first, **change).diagnostics.cache_miss_reason
        assert (found.type, found.cache_missed_input_tokens) == (reason, missed)
    assert create("msg_0").diagnostics.cache_miss_reason.type == "previous_message_not_found"
    clock.now += 9_000
    assert create(first).diagnostics is None
