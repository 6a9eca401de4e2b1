"""Fixtures for a real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.programs import require

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
expect.set_options(timeout=30_000)


# Not for the session: while Playwright runs, so does an event loop in the main thread.
@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def open_page(browser):
    """Each page fails its test if it asks another origin, or breaks a script or the CSP."""
    contexts, faults = [], []

    def open_one(origin, path="", **options):
        def check(route):
            if route.request.url.startswith(origin):
                return route.continue_()
            faults.append(f"asked for {route.request.url}")
            return route.abort()

        contexts.append(browser.new_context(base_url=origin, **options))
        page = contexts[-1].new_page()
        page.route(lambda url: not url.startswith(origin), check)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.goto(path or "/")
        return page

    yield open_one
    for context in contexts:
        context.close()
    assert not faults
