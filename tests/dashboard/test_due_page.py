"""A job's page while its calls wait in a batch."""

from playwright.sync_api import expect

from support.bulk import HOUR, documents, mapping, name_in, pass_time


def test_the_page_shows_what_is_in_a_batch_and_why(client, sim, clock, dashboard, open_page):
    sim.script, sim.batches.seconds = name_in, HOUR
    job = client.submit(mapping(), documents(12, 3000), finish_within_seconds=8 * HOUR)
    job.wait_until_batched(30)
    page = open_page(dashboard(client), f"/jobs/{job.id}")

    expect(page.locator("#due")).to_contain_text("12 calls waiting in batches")
    expect(page.locator("#batches")).to_contain_text(sim.batches.all[0].id)
    expect(page.locator("#choices")).to_contain_text("It is the cheapest")
    pass_time(client, clock, job, tick=HOUR)
    page.reload()
    expect(page.locator("#due")).to_contain_text("Nothing is in a batch")
