"""The lists of jobs and of sessions."""

from __future__ import annotations

from itertools import compress
from typing import Any, get_args

from warmfront.orchestrator.dashboard.choices import one_of
from warmfront.orchestrator.dashboard.paging import Query, newest
from warmfront.orchestrator.dashboard.spending import PAYERS
from warmfront.orchestrator.dashboard.stopped import stopped_among
from warmfront.shared.errors import ArchiveUnavailable
from warmfront.shared.limits import NAME_CHARS
from warmfront.shared.records.jobs import JobStatus
from warmfront.shared.store import Store
from warmfront.shared.store.jobs import index_names

STATUSES = get_args(JobStatus)


def jobs(store: Store, query: Query) -> dict[str, Any]:
    status = one_of(query, "status", ("", *STATUSES))
    filters = {name: value for name in PAYERS if (value := query.get(name, "")).strip()}
    indexes = [_index_meant(store, name, text) for name, text in filters.items()]
    browser = store.browser
    found, older = newest(browser, [*indexes, f"status={status}" if status else "all"], query)
    records = store.jobs.records([position.name for position in found])
    return {
        "jobs": records,
        "stopped": stopped_among(store, records),
        "older": older,
        "status": status,
        "filters": filters,
        "label_lacks_value": "=" not in filters.get("label", "="),
        "counts": _counts(store),
    }


def _index_meant(store: Store, payer: str, text: str) -> str:
    """Spaces around a name may be part of it or a slip, and a label's name may hold "=" too."""
    readings = [index for one in (text, text.strip()) for index in _indexes(payer, one)]
    if len(set(readings)) == 1:
        return readings[0]
    sizes = store.browser.sizes(readings)
    return next(compress(readings, sizes), readings[0])


def _indexes(payer: str, text: str) -> list[str]:
    if payer != "label":
        return [f"{payer}={text}"]
    cuts = [at for at, sign in enumerate(text[: NAME_CHARS + 1]) if sign == "="] or [len(text)]
    return [index for at in cuts for index in index_names(None, {text[:at]: text[at + 1 :]})]


def _counts(store: Store) -> dict[str, int | None]:
    """Unfinished jobs can be listed while the archive is down, with no counts."""
    try:
        sizes = store.browser.sizes(["all", *(f"status={one}" for one in STATUSES)])
    except ArchiveUnavailable:
        return dict.fromkeys(["", *STATUSES])
    return dict(zip(["", *STATUSES], sizes, strict=True))


def sessions(store: Store, query: Query) -> dict[str, Any]:
    browser = store.browser
    found, older = newest(browser, ["sessions"], query)
    facts = browser.sessions([position.name for position in found])
    runs = list(store.runs.records(session.run for session in facts if session.run))
    open_jobs = [run.spec.job for run in runs if run.ended_at is None]
    stopped = stopped_among(store, store.jobs.records(open_jobs))
    return {
        "sessions": facts,
        "older": older,
        "total": browser.sizes(["sessions"])[0],
        "agents": {run.spec.session: run.spec.agent_name for run in runs},
        "stopped": {run.spec.session for run in runs if run.spec.job in stopped},
        "active_at": {position.name: position.milliseconds / 1000 for position in found},
        "clock": store.clock(),
    }
