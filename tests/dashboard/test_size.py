"""Long lists are paged and long series are grouped, with nothing lost or shown twice."""

import contextlib
import re
from html import unescape

import pytest
from hypothesis import given, strategies as st

from support.services import fetch
from warmfront import Agent, Debate, Pipeline, Step, WarmfrontError, tool
from warmfront.orchestrator.dashboard import formats, paging, session
from warmfront.orchestrator.dashboard.charts import Column, bar_chart
from warmfront.orchestrator.dashboard.timeline import Axis, Span, blocks_of
from warmfront.shared.store.keys import key
from warmfront.simulator import Reply, ToolCall

AGENT = Agent(name="sorter", model="claude-sonnet-5-6")


def ids(prefix, html):
    return re.findall(rf'id="{prefix}-([^"]+)"', html)


def test_a_cursor_lists_each_match_once_while_jobs_arrive(client):
    redis, browser = client.store.db.client, client.store.browser
    # Many jobs share a millisecond.
    created = {f"job{n:04}": 1000 + n // 40 for n in range(2500)}
    redis.zadd(key("index", "all"), created)
    redis.zadd(key("index", "tenant=a"), dict(list(created.items())[::2]))
    redis.zadd(key("index", "label=x=y"), dict(list(created.items())[::3]))

    for indexes, step in ((["all"], 1), (["tenant=a", "label=x=y", "all"], 6)):
        listed, query = [], {}
        while query.get("before", True):
            found, older = paging.newest(browser, indexes, query, 30)
            listed += [position.name for position in found]
            redis.zadd(key("index", "all"), {f"new{len(listed)}": 9999})
            query = {"before": older}
        assert listed == list(created)[::step][::-1]


def test_a_map_is_sampled_then_paged_and_its_failures_are_found(client, sim, dashboard):
    sim.script = lambda r: Reply("", stop_reason="refusal") if "<53>" in r.user_text else "Fine."
    steps = [Step("sort", agent=AGENT, task="Sort <{{item}}>", map_over="items")]
    job = client.submit(Pipeline(name="triage", steps=steps), {"items": list(range(55))})
    with contextlib.suppress(WarmfrontError):
        job.result(90)
    url = dashboard(client)

    def numbers(path):
        return [int(run.split(".")[2]) for run in ids("run", fetch(url + path).text)]

    sample = numbers(f"jobs/{job.id}")
    assert (len(sample), sample[:3], sample[-1]) == (12, [0, 1, 2], 54)
    step = f"jobs/{job.id}/steps/0"
    assert numbers(step) + numbers(step + "?page=2") == list(range(55))
    assert numbers(step + "?page=99") == list(range(50, 55))
    assert numbers(step + "?failed=1") == [53]
    assert "1 of 55 items" in fetch(f"{url}jobs/{job.id}").text
    assert fetch(f"{url}output?run={job.id}.0.7").text == "Fine."
    assert job.id in ids("job", fetch(url + "jobs?status=failed").text)
    assert not ids("job", fetch(url + "jobs?status=succeeded").text)


def test_debates_and_delegated_runs_have_rows(client, sim, dashboard):
    def script(request):
        if "delegate" in request.tools and not request.tool_results:
            return ToolCall("delegate", {"tasks": [{"agent": "sorter", "task": "Help."}] * 2})
        return "My view."

    sim.script = script
    sides = [AGENT.replace(name="bull"), AGENT.replace(name="bear")]
    steps = [
        Step("plan", agent=AGENT.replace(name="boss", delegates=[AGENT]), task="Plan."),
        Debate("argue", agents=sides, rounds=1, task="Argue.", needs=["plan"]),
    ]
    job = client.submit(Pipeline(name="board", steps=steps))
    job.result(60)

    html = fetch(f"{dashboard(client)}jobs/{job.id}").text
    names = re.findall(r'class="label".*?<bdi>(.*?)</bdi>', html)
    assert names == ["plan", "↳ sorter", "↳ sorter", "argue: bull", "argue: bear"]
    assert ids("output", html) == ["0", "1"]


def test_a_long_session_is_grouped_and_paged(client, sim, dashboard, monkeypatch):
    @tool
    def count(number: int) -> str:
        """Count."""
        return f"Counted {number}."

    monkeypatch.setattr(session, "MOST_BARS", 10)
    sim.script = lambda r: ToolCall("count", {"number": r.step}) if r.step < 24 else "The end."
    client.session(AGENT.replace(tools=[count]), id="long").send("Count.").result(60)
    url = dashboard(client) + "session"

    first = fetch(url + "?id=long").text
    assert first.count('class="column"') == 5
    assert "Calls 21 to 25" in first
    following = re.findall(r'href="([^"#]+)#\w+">Next', first)
    calls, log = (fetch(url + unescape(link)).text for link in following)
    assert ids("call", first) + ids("call", calls) == [str(n) for n in range(1, 26)]
    messages = client.session(id="long").history()
    assert ids("message", first) + ids("message", log) == [str(m.ref) for m in messages]


def test_a_timeline_row_is_bounded_and_keeps_a_long_call_apart():
    spans = [Span("call" if n % 2 else "tool", n, n + 1, "Brief") for n in range(20_000)]
    blocks = blocks_of([*spans, Span("call", 20_000, 25_000, "Slow")], Axis(0, 25_000, 0))
    assert len(blocks) < 500
    assert ("call", 80, 20, "Slow: 1 h 23 min") in blocks


@given(st.lists(st.floats(0, 1e12), min_size=1, max_size=30))
def test_bars_stay_under_a_round_axis(amounts):
    chart = bar_chart([Column({"a": n, "b": n / 2}, "") for n in amounts], formats.round_usd, 0.005)
    assert all(segment.top > -1e-6 for bar in chart.bars for segment in bar.segments)
    assert 3 <= len({tick.label for tick in chart.ticks}) == len(chart.ticks) <= 6


@pytest.mark.parametrize(
    ("shown", "number", "text"),
    [
        (formats.usd, 0, "$0.00"),
        (formats.usd, 0.00001, "<$0.0001"),
        (formats.usd, 0.01234, "$0.0123"),
        (formats.usd, -1234.5, "\N{MINUS SIGN}$1,234.50"),
        (formats.round_usd, 1000, "$1,000"),
        (formats.round_usd, 0.5, "$0.50"),
        (formats.compact, 999, "999"),
        (formats.compact, 999_999, "1M"),
        (formats.compact, 12_345, "12.3K"),
        (formats.words, "ttl_expired", "TTL expired"),
        (formats.percent, 0.998, ">99%"),
        (formats.duration, 0.25, "250 ms"),
        (formats.duration, 59.99, "1 min"),
        (formats.duration, 90_000, "1 d 1 h"),
    ],
)
def test_numbers_read_well(shown, number, text):
    assert shown(number) == text
