"""The pages in Chromium, on data that the real loop made."""

import contextlib
import re
import threading
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from support.desk_app import analyst
from support.services import fetch
from support.waiting import wait_until
from warmfront import Agent, Budget, ContextPolicy, Pipeline, Step, WarmfrontError, tool
from warmfront.orchestrator.dashboard import formats
from warmfront.simulator import Reply, ToolCall

MODEL = "claude-sonnet-5-6"
GUIDE = "Follow the rules of the house. " * 900
HOSTILE = '</pre></title>"><img src=x onerror=alert(1)><script>alert(2)</script>'


@tool(kind="web")
def look_up(query: str) -> str:
    """Search."""
    time.sleep(0.05)
    return f"{query}: " + "Revenue grew. " * 400


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."


def look_then_answer(request):
    if request.tool_results or "summar" in request.last_text.lower():
        return "Hold the stock."
    return ToolCall("look_up", {"query": request.user_text[-20:]})


def refresh(page):
    """Brings the next update forward."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True)).locator(".value")


def assert_fits_a_phone(page):
    page.wait_for_load_state()  # After a click, the stylesheet may be yet to come.
    size = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size(size)


def test_a_pipeline_is_followed_from_the_overview_to_its_waves(client, sim, dashboard, open_page):
    page = open_page(dashboard(client))
    expect(page.locator("#spending")).to_contain_text("Nothing has been spent yet")

    def script(request):
        # The leader's response begins only once both followers are seen to wait for it.
        if not sim.calls:
            wait_until(lambda: len(warmups()) == 2)
            time.sleep(0.1)
        return look_then_answer(request)

    def warmups():
        events = client.store.events.read(client.jobs()[0].spec.id)
        return [event for event in events if event.type == "cache.warmup"]

    sim.script = script
    agent = Agent(
        name="scout", model=MODEL, instructions=GUIDE, tools=[look_up], budget=Budget(usd_per_day=2)
    )
    first = [Step(name, agent=agent, task=f"Study {name}.") for name in ("news", "books", "price")]
    last = Step("verdict", agent=agent, task="Decide.", needs=[step.name for step in first])
    job = client.submit(Pipeline(name="desk", steps=[*first, last]), labels={"env": "test"})
    usage = job.result(60).usage

    refresh(page)
    expect(tile(page, "Spent")).to_have_text(formats.usd(sim.usd))
    expect(tile(page, "Saved")).to_have_text(formats.usd(usage.usd_saved))
    expect(page.locator("#budget-agent-scout")).to_contain_text(f"{formats.usd(sim.usd)} of $2")
    expect(page.locator("#split")).to_contain_text(MODEL)
    expect(page.locator("#workers tbody td").nth(1)).to_have_text("1")
    page.locator("#spending rect.step").last.hover()
    expect(page.locator("#tip")).to_contain_text("Agent steps: $")
    assert_fits_a_phone(page)

    page.get_by_role("link", name="All jobs").click()
    page.get_by_label("Label, as name=value").fill("env=other")
    page.keyboard.press("Enter")
    expect(page.locator("#jobs")).to_contain_text("No job matches")
    page.get_by_role("link", name="Show all jobs").click()
    assert_fits_a_phone(page)
    page.get_by_role("link", name="desk").click()

    expect(page.locator("#wave-1 rect.warmup")).to_have_count(2)
    expect(page.locator("#wave-2 .row")).to_have_count(1)
    expect(page.locator("#wave-2 rect.warmup")).to_have_count(0)
    expect(page.locator("#wave-1 .row", has_text="wrote prefix")).to_have_count(1)
    expect(page.locator("#wave-1 .row", has_text="scout")).to_have_count(3)
    expect(page.locator("#wave-2 .writer")).to_have_count(0)
    follower = page.locator(".row", has=page.locator("rect.warmup")).first
    parts = [follower.locator(f"rect.{name}").first for name in ("warmup", "call", "tool")]
    lefts = [part.bounding_box()["x"] for part in parts]
    assert lefts == sorted(set(lefts))
    assert len({part.evaluate("rect => getComputedStyle(rect).fill") for part in parts}) == 3
    expect(page.locator("#step-3")).to_contain_text(
        formats.usd(job.report().by_step["verdict"].usd)
    )
    expect(page.locator("#output-3 pre")).to_have_text("Hold the stock.")
    assert_fits_a_phone(page)

    follower.get_by_role("link").click()
    expect(page.locator("#events")).to_contain_text("waited for another run")


def test_a_session_shows_its_edits_pings_and_breaks(clock, client, sim, dashboard, open_page):
    sim.script = look_then_answer
    context = ContextPolicy(min_tokens=0, max_tokens=14_000, keep_results=1)
    agent = Agent(name="help", model=MODEL, instructions=GUIDE, tools=[look_up], context=context)
    chat = client.session(agent, id="ticket/7?a=#..")
    for turn in range(7):
        chat.send(f"Question {turn}").result(60)
        if turn == 1:
            clock.advance(290)
        if turn == 2:
            sim.evict()

    page = open_page(dashboard(client), "/sessions", color_scheme="dark")
    assert_fits_a_phone(page)
    page.get_by_role("link", name=chat.id).click()

    expect(tile(page, "Spent")).to_have_text(formats.usd(sim.usd))
    expect(page.locator("#tokens .column")).to_have_count(len(sim.calls))
    for number, call in enumerate(sim.calls[:5], 1):
        expect(page.locator(f"#call-{number} td").nth(4)).to_have_text(f"{call.cache_read:,}")
    for mark in ("edit", "ping", "break"):
        expect(page.locator(f"#tokens path.{mark}").first).to_be_visible()
    for words in ("Keep-alive ping", "Break: server eviction", "passed a limit"):
        expect(page.locator("#events")).to_contain_text(words)
    expect(page.locator(".message.user").first).to_contain_text("Question 0")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 20, 23)"
    assert_fits_a_phone(page)

    page.locator("#tokens .column").nth(2).click()
    expect(page.locator("tr:target")).to_have_id("call-3")
    page.goto("/")
    expect(page.locator("#breaks")).to_contain_text("Server eviction")


def test_updates_leave_the_reader_where_they_were(client, sim, dashboard, open_page):
    sim.script = look_then_answer
    chat = client.session(Agent(name="help", model=MODEL, tools=[look_up]), id="chat")
    for turn in range(2):
        chat.send(f"Question {turn}").result(60)
    page = open_page(dashboard(client), "/session?id=chat", viewport={"width": 900, "height": 300})
    result = page.locator(".message.tool details").first
    result.locator("summary").focus()
    page.keyboard.press("Enter")
    result.evaluate("details => details.scrollIntoView()")
    top = result.bounding_box()["y"]

    chat.send("A new question").result(60)

    expect(page.locator("#conversation")).to_contain_text("A new question")
    expect(result.locator("pre").first).to_be_visible()
    expect(result.locator("summary")).to_be_focused()
    assert result.bounding_box()["y"] == pytest.approx(top, abs=1)

    page.goto("/jobs")
    page.get_by_label("Tenant", exact=True).fill("half typed")
    chat.send("Another").result(60)
    refresh(page)
    expect(page.locator("#jobs tbody tr")).to_have_count(4)
    expect(page.get_by_label("Tenant", exact=True)).to_have_value("half typed")
    expect(page.get_by_label("Tenant", exact=True)).to_be_focused()

    page.get_by_role("button", name="Live").click()
    job = chat.send("Unseen")
    job.result(60)
    refresh(page)
    expect(page.locator("#jobs tbody tr")).to_have_count(4)
    page.get_by_role("button", name="Paused").click()
    expect(page.locator("#jobs tbody tr")).to_have_count(5)

    page.keyboard.press("/")
    page.keyboard.type(job.id + "\n")
    expect(page.locator(".crumbs")).to_contain_text(job.id)


def test_a_running_job_shows_its_work_its_approval_and_its_end(client, sim, dashboard, open_page):
    release = threading.Event()

    def script(request):
        release.wait(60)
        return "All done." if request.tool_results else ToolCall("refund", {"order": "A-1042"})

    sim.script = script
    job = client.run(Agent(name="clerk", model=MODEL, tools=[refund]), "Refund me.")
    page = open_page(dashboard(client), f"/jobs/{job.id}")
    expect(page.locator("#timeline rect.open")).to_be_visible()

    release.set()
    wait_until(job.approvals)
    refresh(page)
    expect(page.locator("#approvals")).to_contain_text("A-1042")

    job.approve()
    job.result(60)
    refresh(page)
    expect(page.locator("#outputs pre")).to_have_text("All done.")
    expect(page.locator("#approvals")).to_have_count(0)
    expect(page.locator("rect.approval")).to_have_attribute("data-tip", re.compile("for approval"))
    expect(page).to_have_title("clerk (succeeded) · Warmfront")


def test_hostile_text_stays_text(client, sim, dashboard, open_page):
    def script(request):
        if "item refused" in request.user_text:
            return Reply(HOSTILE, stop_reason="refusal")
        if request.tool_results:
            return HOSTILE + "x" * 5000
        return Reply(HOSTILE, [ToolCall("look_up", {"query": HOSTILE})])

    sim.script = script
    url = dashboard(client)
    updated = open_page(url, "/jobs")
    agent = Agent(name=HOSTILE, model=MODEL, tools=[look_up])
    options = {"labels": {"note": HOSTILE}, "tenant": HOSTILE}
    turn = client.session(agent, id=HOSTILE).send(HOSTILE, **options)
    steps = [Step("each", agent=agent, task="item {{item}}", map_over="items")]
    mapped = client.submit(Pipeline(name=HOSTILE, steps=steps), {"items": ["fine", "refused"]})
    turn.result(60)
    with contextlib.suppress(WarmfrontError):
        mapped.result(60)

    def assert_inert(page):
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page.locator("main :is(img, script, [onerror])")).to_have_count(0)

    refresh(updated)
    assert_inert(updated)
    updated.locator("a.chip.tenant").click()
    expect(updated.locator("#jobs tbody tr")).to_have_count(1)
    assert_inert(updated)

    page = updated
    others = ("/", "/spending?by=label", "/prompt?" + urlencode({"id": HOSTILE, "call": 2}))
    for path in (*others, f"/jobs/{turn.id}", f"/jobs/{mapped.id}", f"/jobs/{mapped.id}/steps/0"):
        page.goto(path)
        assert_inert(page)
        assert_fits_a_phone(page)
    page.get_by_label("Go to a job or session").fill(HOSTILE + "?")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Not found")
    assert_inert(page)
    page.goto("/sessions")
    assert_inert(page)
    page.get_by_role("link", name=HOSTILE).click()
    expect(page).to_have_title(f"Session {HOSTILE} · Warmfront")
    assert_inert(page)
    page.locator(".message.assistant summary").last.click()
    page.locator(".message.assistant").last.get_by_role("link", name="Show all").click()
    expect(page.locator("body")).to_have_text(HOSTILE + "x" * 5000)
    assert page.evaluate("document.contentType") == "text/plain"


def test_a_browser_signs_in_and_is_told_of_an_outage(cluster, dashboard, open_page):
    client = cluster.client()
    job = client.run(analyst, "Wait for a worker.")
    credentials = {"username": "anyone", "password": "open-sesame"}
    url = dashboard(client, token="open-sesame")
    page = open_page(url, http_credentials=credentials)
    expect(page.locator("#no-worker")).to_contain_text("1 job unfinished")

    cluster.kill_redis()
    refresh(page)
    expect(page.get_by_role("status")).to_contain_text("Cannot reach Redis")
    banner, heading = page.get_by_role("status").bounding_box(), page.locator("h1").bounding_box()
    assert banner["y"] + banner["height"] <= heading["y"]
    expect(page.locator("#recent")).to_contain_text(job.id)
    page.reload()
    expect(page.locator("h1")).to_have_text("Redis is unavailable")
    assert cluster.password not in page.content()
    assert fetch(url + "healthz").status == 200

    cluster.start_redis()
    refresh(page)
    expect(page.locator("h1")).to_have_text("Overview")
    expect(page.get_by_role("status")).to_be_empty()


def test_a_row_of_spending_leads_to_its_own_jobs_whatever_its_name(client, dashboard):
    names = {"acme": {"k": "v"}, "acme ": {"k": "v "}, "bolt": {"a=b": "c"}, "cove": {"d": "e=f"}}
    agent, url = Agent(name="clerk", model=MODEL), dashboard(client)
    jobs = {one: client.run(agent, "Go.", tenant=one, labels=names[one]) for one in names}
    for tenant, job in jobs.items():
        job.result(30)
        for query in ({"tenant": tenant}, {"label": "=".join(*names[tenant].items())}):
            page = fetch(f"{url}jobs?{urlencode(query)}").text
            assert [one for one in jobs if jobs[one].id in page] == [tenant], query
    assert jobs["bolt"].id in fetch(f"{url}jobs?tenant=+bolt+").text


def test_a_long_failure_does_not_squeeze_its_steps_name(client, dashboard, open_page):
    step = Step("sort", agent=Agent(name="clerk", model=MODEL), map_over="all", task="{{item}}")
    desk = Pipeline(name="desk", steps=[step], budget=Budget(usd_per_run=0.0001))
    (job := client.submit(desk, {"all": [1, 2]})).wait(30)
    box = open_page(dashboard(client), f"/jobs/{job.id}").locator("#output-0 > b").bounding_box()
    assert box["width"] > box["height"]
