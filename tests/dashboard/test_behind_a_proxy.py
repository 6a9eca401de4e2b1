"""The dashboard and Flower in Chromium, through nginx and TLS."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from support import desk_app
from support.cluster import free_port
from support.desk_app import analyst
from support.pipelines import WAIT, pipeline
from support.proxy import tls_proxy
from support.services import WARMFRONT, fetch, is_running
from support.waiting import wait_until
from warmfront import Step
from warmfront.simulator import Reply

SIGNED_IN = {
    "http_credentials": {"username": "me", "password": "open-sesame"},
    "ignore_https_errors": True,  # `fetch` checks the certificate.
}


def test_the_dashboard_signs_in_updates_and_redirects(client, sim, dashboard, services, open_page):
    url, trust = tls_proxy(services, urlsplit(dashboard(client, token="open-sesame")).port)
    assert fetch(url, tls=trust).status == 401
    assert fetch(url + "healthz", tls=trust).status == 200
    assert fetch(url + "jobs/", bearer="open-sesame", tls=trust).status == 200

    page = open_page(url, "/jobs", **SIGNED_IN)
    job = client.run(analyst, "A question.")
    job.result(WAIT)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#jobs")).to_contain_text(job.id)
    page.get_by_label("Go to a job or session").fill(job.id)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{url}jobs/{job.id}")
    expect(page.locator(".top")).to_have_css("position", "sticky")


def test_flower_shows_successes_and_failures_without_content(cluster, sim, services, open_page):
    sim.script = lambda request: Reply(
        "A confidential answer.", stop_reason="refusal" if "Refuse" in request.text else None
    )
    port = free_port()
    command = [*WARMFRONT, "flower", "--host", "127.0.0.1", "--port", str(port)]
    flower = services.start(
        command, {**cluster.environment, "WARMFRONT_FLOWER_AUTH": "me:open-sesame"}
    )
    url, trust = tls_proxy(services, port)
    cluster.start_inner_worker(desk_app)

    def workers():
        return fetch(url + "workers?json=1", basic="me:open-sesame", tls=trust).text

    # Flower sees only the events that are sent once it listens, as a worker's heartbeat proves.
    wait_until(lambda: is_running(flower) and "hostname" in workers(), WAIT)
    assert fetch(url + "tasks", tls=trust).status == 401
    market = Step("market", agent=analyst, task="A confidential question.")
    job = cluster.client().submit(pipeline(market, Step("risk", agent=analyst, task="Refuse.")))
    assert job.wait(WAIT) == "failed"
    wait_until(lambda: '"task-failed": 1' in workers() and '"task-succeeded": 2' in workers())

    page = open_page(url, "/tasks", **SIGNED_IN)
    failed = page.locator("tbody tr", has_text="agent=analyst step=risk")
    for words in ("FAILURE", "refused", f"job={job.id}"):
        expect(failed).to_contain_text(words)
    assert failed.locator("td").evaluate_all(
        "all => all.every(c => c.scrollWidth <= c.clientWidth)"
    )
    page.locator("tbody tr", has_text="step=market").locator("a[href*='/task/']").click()
    usage = job.report().by_step["market"]
    expect(page.locator("body")).to_contain_text(f"'tokens': {usage.prompt + usage.output}")
    expect(page.locator("body")).to_contain_text(f"'usd': {round(usage.usd, 6)}")
    assert "confidential" not in page.content()
    page.go_back()
    failed.locator("a[href*='/task/']").click()
    expect(page.locator("body")).to_contain_text("RunFailed")
    assert "confidential" not in page.content()
