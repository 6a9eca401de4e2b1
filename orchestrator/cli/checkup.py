"""`doctor`: what would stop a job or lose its history. Only `--live` calls a provider."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.cli.keys import KEY_VARIABLES, credentials_of
from warmfront.orchestrator.client.client import Client
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.errors import InvalidRequest, WarmfrontError
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.outlook import days_left

FULL_SHARE = 0.85


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str


def examine(live_models: Sequence[str] | None, most_usd: float, *, as_json: bool) -> Exit:
    """With an empty list of models, the usual ones are tried."""
    if not math.isfinite(most_usd):
        raise InvalidRequest("--max-usd is an amount of dollars.")
    findings = list(_findings(is_live=live_models is not None))
    is_sound = not any(f.status == "problem" and f.check in ("settings", "redis") for f in findings)
    if live_models is not None and is_sound:
        findings += _live(live_models, most_usd)
    if as_json:
        terminal.say_json([finding._asdict() for finding in findings])
    else:
        rows = ((one.check, terminal.status(one.status), one.detail) for one in findings)
        terminal.show(terminal.table(["check", "status", "~detail"], rows))
    return Exit.FAILED if any(one.status == "problem" for one in findings) else Exit.OK


def _live(models: Sequence[str], most_usd: float) -> Iterator[Finding]:
    from warmfront.orchestrator.worker import probe_models

    terminal.note("Calling the providers. This can take a minute.", "dim")
    with Client() as client:
        verdicts = probe_models(models, most_usd, client.settings, os.environ, client.store)
        yield from map(Finding._make, verdicts)


def _findings(*, is_live: bool) -> Iterator[Finding]:
    try:
        settings = Settings.load()
    except InvalidRequest as error:
        yield Finding("settings", "problem", str(error))
        return
    mode = (
        "Cluster mode." if settings.redis_url else f"Embedded mode, with data in {settings.home}."
    )
    yield Finding("settings", "ok", mode)
    yield from _misspelt_settings()
    try:
        with Client() as client:
            yield from _redis(client.store)
            yield _archive(client.store, settings)
            yield _workers(client.store, settings)
    except WarmfrontError as error:
        yield Finding("redis", "problem", str(error))
    if not is_live:
        yield _keys(settings)
    yield _models(settings)


def _misspelt_settings() -> Iterator[Finding]:
    known = [name.upper() for name in Settings.model_fields]
    for variable in os.environ:
        name = variable.upper().partition("__")[0]
        own = name.removeprefix("WARMFRONT_")
        # Some variables are read elsewhere, so only a near miss is reported.
        if own != name and own not in known and (close := get_close_matches(own, known, 1, 0.75)):
            detail = f"{variable} is not a setting. Did you mean WARMFRONT_{close[0]}?"
            yield Finding("settings", "warning", detail)


def _redis(store: Store) -> Iterator[Finding]:
    facts, address = store.server_info(), store.db.address
    if not facts:
        yield Finding("redis", "warning", f"{address} answers, but does not allow INFO.")
        return
    version = facts.get("valkey_version") or facts.get("redis_version")
    if facts.get("cluster_enabled") or facts.get("role", "master") != "master":
        yield Finding("redis", "problem", f"{address} must be a primary, and not a Redis Cluster.")
    else:
        yield Finding("redis", "ok", f"Version {version} at {address}.")

    if facts.get("aof_last_write_status", "ok") != "ok":
        yield Finding("persistence", "problem", "Redis cannot write its append-only file.")
    elif facts.get("aof_enabled"):
        yield Finding("persistence", "ok", "The append-only file is on.")
    else:
        advice = "A restart of Redis loses recent history and spending. Set appendonly yes."
        yield Finding("persistence", "warning", advice)

    policy, most = facts.get("maxmemory_policy", "unknown"), facts.get("maxmemory", 0)
    if policy == "noeviction":
        yield Finding("eviction", "ok", "The policy is noeviction.")
    else:
        advice = f"With {policy}, a full Redis drops live data. Set maxmemory-policy noeviction."
        yield Finding("eviction", "problem", advice)

    used = facts.get("used_memory", 0)
    memory = f"{used / 1e6:,.0f} MB used" + (f" of {most / 1e6:,.0f} MB." if most else ".")
    if most and used > most * FULL_SHARE:
        advice = "Raise maxmemory, or set WARMFRONT_DATABASE_URL or WARMFRONT_RETENTION_DAYS."
        yield Finding("memory", "warning", f"{memory} {advice}")
    else:
        yield Finding("memory", "ok", memory)


def _archive(store: Store, settings: Settings) -> Finding:
    if not (store.archive or store.link.is_made):
        return _without_archive(days_left(store.db, settings.retention_days))
    if store.archive and not (store.archive.may_hold_history or store.link.is_made):
        return Finding("archive", "ok", "SQLite under the home. Nothing has moved to it yet.")
    try:
        with store.link.reading():
            lists = ["all", "sessions"]
            everywhere, live = store.lists.sizes(lists), store.lists.live_sizes(lists)
    except WarmfrontError as error:
        return Finding("archive", "problem", str(error))
    jobs, sessions = (both - in_redis for both, in_redis in zip(everywhere, live, strict=True))
    held = f"{terminal.counted(jobs, 'job')} and {terminal.counted(sessions, 'session')}"
    detail = f"{store.link.database.address} holds {held}."
    if "lost" in store.link.facts():
        loss = "It went back in time, and lacks history that had moved. Restore a newer backup"
        return Finding("archive", "problem", f"{detail} {loss}, then: warmfront archive --relink")
    if settings.redis_url and store.link.database.is_sqlite:
        return Finding("archive", "warning", f"{detail} Every process must run on this machine.")
    return Finding("archive", "ok", detail)


def _without_archive(days: float | None) -> Finding:
    state, advice = "There is none, so all history stays in Redis.", "Set WARMFRONT_DATABASE_URL."
    if days is None:
        unknown = "How long its memory will last cannot be told until jobs have run today."
        return Finding("archive", "warning", f"{state} {unknown} {advice}")
    if days == math.inf:
        return Finding("archive", "ok", f"{state} Its memory will last, with this retention.")
    time = f"{days:,.0f} days" if days >= 2 else f"{days * 24:.1f} hours"
    outlook = f"At the last day's rate, its memory will last about {time}."
    return Finding("archive", "warning", f"{state} {outlook} {advice}")


def _workers(store: Store, settings: Settings) -> Finding:
    if not settings.redis_url:
        return Finding("workers", "ok", "Each command or script runs its own.")
    load = store.workers.load(settings.queue)
    state = f"{load.workers} alive on the queue {settings.queue!r}, {load.waiting:,} tasks waiting."
    if load.workers:
        return Finding("workers", "ok", state)
    return Finding("workers", "problem", f"{state} Start one: warmfront worker --app MODULE")


def _keys(settings: Settings) -> Finding:
    found = [name for provider in KEY_VARIABLES if (name := credentials_of(provider, settings))]
    if settings.redis_url:
        here = ", ".join(found) or "none"
        return Finding("keys", "ok", f"Only the workers need keys. Set here: {here}.")
    if found:
        return Finding("keys", "ok", f"Set, but not tried: {', '.join(found)}. --live tries them.")
    wanted = " or ".join(names[0] for names in KEY_VARIABLES.values())
    return Finding("keys", "warning", f"Set {wanted}. The demo needs neither.")


def _models(settings: Settings) -> Finding:
    catalogue, problems = Catalogue(settings.models), []
    for name in catalogue.names:
        try:
            catalogue[name]
        except InvalidRequest as error:
            problems.append(str(error))
    if problems:
        return Finding("models", "problem", " ".join(problems))
    own = f", {len(settings.models)} of them from WARMFRONT_MODELS" if settings.models else ""
    return Finding("models", "ok", f"{len(catalogue.names)} have limits and prices{own}.")
