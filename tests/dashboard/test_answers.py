"""What people ask of the dashboard: who spent it, what the model saw, and what went wrong."""

import threading

from playwright.sync_api import expect

from support.long_chat import long_chat
from support.pipelines import REFUSAL, WAIT, Gate, bare_agent, pipeline
from support.scripts import SUMMARY
from support.services import fetch
from support.waiting import wait_until
from warmfront import Budget, Debate, Step, tool
from warmfront.orchestrator.dashboard import formats, job as job_page
from warmfront.simulator import Reply, ToolCall

AGENT = bare_agent()
PHONE = {"viewport": {"width": 375, "height": 700}}


def test_a_periods_spending_leads_from_each_payer_to_its_jobs(
    clock, client, sim, dashboard, open_page
):
    sim.script = lambda request: "Long. " * (300 if "Report" in request.last_text else 1)
    writer, red = bare_agent("writer"), {"team": "red"}
    report = pipeline(Step("draft", agent=writer, task="Report."))
    old = client.submit(report, tenant="acme", labels=red)
    old.result(WAIT)
    clock.now += 4 * 86_400
    for tenant in ("acme", "globex"):
        client.run(AGENT, "Hi.", tenant=tenant, labels=red).result(WAIT)

    page = open_page(dashboard(client), **PHONE)
    expect(page.locator("#by-agent tr")).to_have_count(1)
    page.get_by_role("link", name="7 days").click()
    dearest = page.locator("#by-tenant tr").first
    expect(dearest).to_contain_text("acme " + formats.usd(client.usage(tenant="acme").usd))
    for group, name, count in (
        ("agent", "writer", 1),
        ("pipeline", "desk", 1),
        ("tenant", "acme", 2),
    ):
        page.goto("/?period=7d")
        expect(page.locator(f"#by-{group} tr").first).to_contain_text(name)
        page.locator(f"#by-{group}").get_by_role("link", name=name).click()
        expect(page.locator("#jobs tbody tr")).to_have_count(count)
        expect(page.locator(f"#job-{old.id}").get_by_text(old.id)).to_be_in_viewport()

    page.get_by_role("link", name="team=red").first.click()
    expect(page.get_by_label("Label, as name=value")).to_have_value("team=red")
    expect(page.locator("#jobs tbody tr")).to_have_count(2)
    page.goto("/spending?by=label&period=7d")
    expect(page.locator("#rows [data-title=Spent]")).to_have_text(formats.usd(sim.usd))


def test_an_edit_leads_to_what_it_hid_and_is_priced_once(client, sim, dashboard, open_page):
    chat = long_chat(client, sim)
    page = open_page(dashboard(client), f"/session?id={chat.id}")
    assert any(event.data.get("cause") == "context_edited" for event in chat.trace())
    expect(page.locator("#events")).not_to_contain_text("Break: context edited")
    expect(page.locator(".message.tool").first).to_contain_text("call 1")
    expect(page.locator(".message.tool code").first).to_have_text("read")
    edit = page.locator(".message.note", has_text="compaction").first
    expect(edit).to_contain_text("Hid ")
    expect(edit.locator("pre").first).to_contain_text(SUMMARY.splitlines()[1])

    row = page.locator("#events tr", has_text="Edit with compaction").first
    row.get_by_role("link", name="What it changed").click()
    expect(page.locator(".message.added").first).to_contain_text(SUMMARY.splitlines()[1])
    expect(page.locator(".message.hidden.tool").first).to_contain_text("Page 0")
    page.get_by_role("link", name="As sent").click()
    expect(page.locator(".message.hidden")).to_have_count(0)
    page.get_by_role("link", name="messages hidden").first.click()
    expect(page.locator(".message.hidden:target")).to_be_in_viewport()
    page.get_by_role("link", name="Previous call").click()
    expect(page.locator(".message.hidden")).to_have_count(0)


def test_a_job_whose_script_has_ended_is_stopped(open_client, sim, dashboard, open_page):
    script, reader = open_client(shutdown_seconds=0.01), open_client()
    sim.script = gate = Gate()
    job = script.session(AGENT, id="chat").send("Hello.")
    gate.wait_for(1)
    script.close()
    gate.open()

    page = open_page(dashboard(reader))
    for path in ("/", f"/jobs/{job.id}"):
        page.goto(path)
        expect(page.locator("#stopped")).to_contain_text(f"warmfront resume {job.id}")
        expect(page.locator("#no-worker")).to_have_count(0)
    for path in ("/jobs", "/sessions", "/session?id=chat", f"/jobs/{job.id}"):
        page.goto(path)
        expect(page.locator(".status").first).to_have_text("Stopped")
        expect(page.locator(".status.running")).to_have_count(0)


def each(name="each", over="items", **options):
    return Step(name, agent=AGENT, task="Sort <{{item}}>", map_over=over, concurrency=1, **options)


def test_every_item_that_a_budget_stopped_is_listed(client, sim, dashboard, open_page):
    sim.script = lambda request: "Sorted. " * 200
    capped = pipeline(each(), budget=Budget(usd_per_run=0.05))
    job = client.submit(capped, {"items": [f"item {n}" for n in range(30)]})
    assert job.wait(WAIT) == "failed"
    lost = 30 - len(sim.calls)

    page = open_page(dashboard(client), f"/jobs/{job.id}")
    expect(page.locator("#failure")).to_contain_text(f"{lost} of 30 items")
    page.get_by_role("link", name=f"{lost} did not succeed").click()
    expect(page.locator("#losses")).to_contain_text(f"1 failed, and {lost - 1} did not begin")
    expect(page.locator("#outputs details")).to_have_count(lost)
    expect(page.locator("#outputs details[open]")).to_contain_text(f"<item {len(sim.calls)}>")


def test_failures_are_found_in_a_map_over_a_map_and_before_its_end(client, sim, dashboard):
    release = threading.Event()

    def script(request):
        if "<last>" in request.last_text:
            release.wait(WAIT)
        return REFUSAL if "<bad>" in request.last_text else "Fine."

    sim.script, url = script, dashboard(client)
    first, second = each(max_failed_items=1), each("again", "each", needs=["each"])
    chained = client.submit(pipeline(first, second), {"items": ["good", "bad"]})
    chained.result(WAIT)
    assert "again [1]" in fetch(f"{url}jobs/{chained.id}/steps/1?failed=1").text

    job = client.submit(pipeline(each()), {"items": ["bad", "last", "never"]})
    wait_until(lambda: ">1 did not succeed</a>" in fetch(f"{url}jobs/{job.id}").text)
    job.cancel()
    release.set()
    assert ">3 did not succeed</a>" in fetch(f"{url}jobs/{job.id}").text


def test_a_wave_that_spans_pages_is_headed_by_its_whole(
    client, sim, dashboard, open_page, monkeypatch
):
    monkeypatch.setattr(job_page, "STEPS_PER_PAGE", 6)
    job = client.submit(pipeline(*(Step(f"s{n}", agent=AGENT, task="Go.") for n in range(7))))
    job.result(WAIT)

    page = open_page(dashboard(client), f"/jobs/{job.id}")
    expect(page.locator("#wave-1 h3")).to_contain_text(f"7 runs, {formats.usd(sim.usd)}")
    page.locator("#steps").get_by_role("link", name="Next").click()
    expect(page.locator("#steps tbody tr")).to_have_count(1)


def test_long_arguments_and_debates_can_be_read_whole(client, sim, dashboard, open_page):
    @tool(approval=True)
    def send(body: str) -> str:
        """Send."""
        return "Sent."

    long = f"{'Before. ' * 400}The middle.{' After.' * 400}"
    sim.script = lambda r: ToolCall("send", {"body": long}) if "send" in r.tools else Reply(long)
    roomy = AGENT.replace(max_tokens=4_000)
    asking = client.run(roomy.replace(tools=[send]), "Send it.")
    sides = [roomy.replace(name="bull"), roomy.replace(name="bear")]
    debate = client.submit(pipeline(Debate("argue", agents=sides, rounds=1, task="Argue.")))
    assert (asking.wait(WAIT), debate.wait(WAIT)) == ("waiting", "succeeded")

    page = open_page(dashboard(client))
    for job in (asking, debate):
        page.goto(f"/jobs/{job.id}")
        expect(page.locator("main")).not_to_contain_text("The middle.")
        page.get_by_role("link", name="Show all as plain text").click()
        expect(page.locator("body")).to_contain_text(long)
