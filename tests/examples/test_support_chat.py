import runpy
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect

from support.cluster import free_port
from support.stored import all_stored
from support.waiting import wait_until

FOLDER = Path(__file__).parents[2] / "examples" / "support_chat"


@contextmanager
def serving(*options, **process):
    port = free_port()

    def listens():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, FOLDER / "app.py", "--port", str(port), *options]
    with subprocess.Popen(command, **process) as server:
        try:
            wait_until(listens, 90)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def sign_in(page, shop):
    page.get_by_role("button", name=shop).click()
    expect(page.get_by_role("heading")).to_contain_text(shop)


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def answered(page, text):
    expect(page.locator(".assistant").last).to_contain_text(text)
    expect(page.locator("#regenerate")).to_be_visible()


def test_the_chat_needs_no_key(open_page):
    with serving() as origin:
        page = open_page(origin)
        sign_in(page, "book shop")
        say(page, "My orders?")
        answered(page, "World atlas")


def test_the_chat_on_a_cluster_of_two_workers(sim, cluster, open_page, tmp_path):
    sim.script = runpy.run_path(str(FOLDER / "scripted.py"))["script"]
    database = tmp_path / "refunds.sqlite"
    first, _ = cluster.start_workers(
        2, "bot", PYTHONPATH=str(FOLDER), SUPPORT_DATABASE=str(database)
    )
    with serving("--live", env=cluster.environment) as origin:
        page = open_page(origin)
        sign_in(page, "outdoor shop")
        say(page, "<b>Refund</b> the torch to 4242 4242 4242 4242")
        answered(page, "Refunded $25")
        expect(page.locator(".user")).to_have_text("<b>Refund</b> the torch to [card number]")

        say(page, "Refund the tent")
        expect(page.get_by_label("refund order A-1001")).to_have_value("240")
        first.kill()
        page.reload()
        page.get_by_label("refund order A-1001").fill("200")
        page.get_by_role("button", name="Approve").click()
        answered(page, "Refunded $200")

        say(page, "Your terms?")
        expect(page.locator(".assistant").last).to_contain_text("Returns are free")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".note")).to_have_text("Stopped.")

        say(page, "My orders?")
        answered(page, "Head torch")
        before = page.url
        page.get_by_role("button", name="Regenerate").click()
        expect(page.locator("#chats a")).to_have_count(2)
        answered(page, "Head torch")
        expect(page.locator(".user")).to_have_count(4)

        client = cluster.client()
        job = client.jobs()[0].id
        rival = open_page(origin)
        sign_in(rival, "book shop")
        rival.goto(before)
        assert rival.request.get("/api/chats").json()["chats"] == []
        assert rival.request.get(f"/api/chats/{before.partition('#')[2]}").json()["messages"] == []
        assert rival.request.get(f"/api/jobs/{job}/events").status == 404

    with closing(sqlite3.connect(database)) as refunds:
        rows = refunds.execute("SELECT shop, item, usd FROM refunds ORDER BY usd").fetchall()
    assert rows == [("outdoor-shop", "A-1002", 25), ("outdoor-shop", "A-1001", 200)]
    assert "4242 4242" not in all_stored(client) and sim.rejections == []
