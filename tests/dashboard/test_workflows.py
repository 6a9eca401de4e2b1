from playwright.sync_api import expect

from support.pipelines import WAIT, bare_agent, failure_of, pipeline
from warmfront import Loop, Step


def test_the_timeline_shows_functions_branches_and_rounds(client, dashboard, open_page):
    desk = pipeline(
        Step("load", function=lambda: ["<b>a</b>", "b"]),
        Step(
            "pick", function=lambda item: item, map_over="load", needs=["load"], when={"index": 0}
        ),
        Step("never", agent=bare_agent(), task="Go.", needs=["load"], when={"load.1": "c"}),
        Loop("polish", steps=[Step("draft", agent=bare_agent(), task="Write.")], max_rounds=2),
    )
    job = client.submit(desk)
    job.result(WAIT)
    page = open_page(dashboard(client), f"/jobs/{job.id}")

    for name in ("load", "pick [0]", "draft, round 1", "draft, round 2"):
        expect(page.locator("#timeline").get_by_text(name, exact=True)).to_be_visible()
    expect(page.locator(f'[id="run-{job.id}.0.0"] rect[data-tip*="Function"]')).to_have_count(1)
    expect(page.locator("#step-2")).to_contain_text("Skipped")
    expect(page.locator("#step-4")).to_contain_text("loop of 2 rounds, the most allowed")
    page.goto(f"/jobs/{job.id}/steps/1")
    expect(page.locator("#outputs")).to_contain_text("<b>a</b>")
    expect(page.locator("#outputs")).to_contain_text("Skipped")


def test_a_resumed_map_shows_each_attempt_and_the_wave_of_each_item(client, dashboard, open_page):
    broken = {1}
    each = Step("each", function=lambda item: 1 / (item not in broken), map_over="n")
    job = client.submit(pipeline(each), {"n": [0, 1]})
    failure_of(job)
    broken.clear()
    job.resume().result(WAIT)
    page = open_page(dashboard(client), f"/jobs/{job.id}")

    expect(page.locator("#timeline h3")).to_contain_text("Waves 1 to 2")
    kept, resumed = (page.locator(f'[id="run-{job.id}.0.{n}"]') for n in (0, 1))
    expect(kept).to_contain_text("wave 1")
    expect(resumed).to_contain_text("wave 2")
    expect(resumed.locator('rect[data-tip*="Function"]')).to_have_count(2)
    expect(resumed.locator('rect[data-tip*="Waiting for a resume"]')).to_have_count(1)
