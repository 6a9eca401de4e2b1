"""Deletes the caches that nobody holds, and those that a crash left with no record."""

from __future__ import annotations

import logging
from concurrent.futures import wait
from functools import partial

from warmfront.shared.store.explicit import ExplicitCaches
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.runtime import Runtime
from warmfront.workers.threads import POOL

RELEASE_SECONDS = 1.0

logger = logging.getLogger("warmfront")


def caches_of(runtime: Runtime) -> ExplicitCaches:
    """Those that this worker's credentials reach."""
    return ExplicitCaches(runtime.store.db, runtime.providers.gemini_account, runtime.clock)


def release_in_turn(runtime: Runtime) -> None:
    chore = f"release:{runtime.providers.gemini_account}"
    if runtime.store.workers.take_turn(chore, RELEASE_SECONDS * 0.9):
        release_caches(runtime)


def release_before_stopping(runtime: Runtime) -> None:
    if runtime.providers.is_open("gemini"):
        wait([POOL.submit(partial(release_caches, runtime))], 2 * RELEASE_SECONDS)


def release_caches(runtime: Runtime) -> None:
    """What cannot be deleted expires within minutes, and its storage is paid for already."""
    caches = caches_of(runtime)
    doomed = dict(caches.take_unused())
    try:
        # Only the exact labels of this deployment's failed attempts, so never another's cache.
        if strays := caches.take_strays():
            listed = runtime.providers.gemini.list_caches()
            doomed |= {cache.label: cache.name for cache in listed if cache.label in strays}
    except ProviderFault as fault:
        logger.warning("Gemini's caches could not be listed: %s", fault.kind)
    for deletion in [POOL.submit(partial(_delete, runtime, *cache)) for cache in doomed.items()]:
        deletion.result()


def _delete(runtime: Runtime, label: str, name: str) -> None:
    try:
        runtime.providers.gemini.delete_cache(name)
    except ProviderFault as fault:
        if fault.kind != "cache_gone":
            return logger.warning("A Gemini cache is left to expire: %s", fault.kind)
    runtime.store.db.run(caches_of(runtime).refund(label))
