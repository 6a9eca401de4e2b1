"""The lists of jobs and of sessions."""

from __future__ import annotations

from typing import Any, get_args

from warmfront.orchestrator.dashboard.paging import Query, newest
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.jobs import JobStatus
from warmfront.shared.store import Store
from warmfront.shared.store.jobs import index_names

STATUSES = get_args(JobStatus)


def jobs(store: Store, query: Query) -> dict[str, Any]:
    status, tenant, label = (query.get(name, "").strip() for name in ("status", "tenant", "label"))
    if status and status not in STATUSES:
        raise InvalidRequest(f"In the address, 'status' must be one of {', '.join(STATUSES)}.")
    name, equals, value = label.partition("=")
    indexes = index_names(tenant, {name: value} if label else {})
    by_status = ["all", *(f"status={one}" for one in STATUSES)]
    browser = store.browser
    found, older = newest(browser, [*indexes, f"status={status}" if status else "all"], query)
    return {
        "jobs": store.jobs.records([position.name for position in found]),
        "older": older,
        "status": status,
        "tenant": tenant,
        "label": label,
        "label_lacks_value": bool(label and not equals),
        "counts": dict(zip(["", *STATUSES], browser.sizes(by_status), strict=True)),
    }


def sessions(store: Store, query: Query) -> dict[str, Any]:
    browser = store.browser
    found, older = newest(browser, ["sessions"], query)
    facts = browser.sessions([position.name for position in found])
    runs = store.runs.records(session.run for session in facts if session.run)
    return {
        "sessions": facts,
        "older": older,
        "total": browser.sizes(["sessions"])[0],
        "agents": {run.spec.session: run.spec.agent_name for run in runs},
        "active_at": {position.name: position.milliseconds / 1000 for position in found},
        "clock": store.clock(),
    }
