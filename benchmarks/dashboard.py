"""Times each page of the dashboard, over HTTP, on a small and on a large history."""

from __future__ import annotations

import urllib.request
from functools import partial

from history import LABEL, SESSION, TENANT, histories, median_seconds, print_table

from warmfront import Client
from warmfront.orchestrator.dashboard.server import running

REPEATS = 9


def time_pages(job: str) -> dict[str, str]:
    pages = {
        "Overview": "",
        "Overview, 30 days": "?period=30d",
        "Spending by tenant, 30 days": "spending?period=30d",
        "Jobs": "jobs",
        "Jobs by status and label": f"jobs?status=succeeded&label={LABEL}",
        "Jobs by tenant and label": f"jobs?tenant={TENANT}&label={LABEL}",
        "A job with a map": f"jobs/{job}",
        "The map's runs": f"jobs/{job}/steps/0",
        "The map's failed runs": f"jobs/{job}/steps/0?failed=1",
        "Sessions": "sessions",
        "A session": f"session?id={SESSION}",
        "Its latest prompt": f"prompt?id={SESSION}",
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(url: str) -> None:
        with opener.open(url) as response:
            response.read()

    with Client() as client, running(client.store) as url:
        return {
            name: f"{median_seconds(partial(fetch, url + path), REPEATS) * 1000:.0f} ms"
            for name, path in pages.items()
        }


def main() -> None:
    print_table("Page", {name: time_pages(job) for name, _, job in histories(__doc__)})


if __name__ == "__main__":
    main()
