"""Deletes the caches that nobody holds, and those that a crash left with no record."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from warmfront.shared.store import Store
from warmfront.shared.store.explicit_caches import ExplicitCaches
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.runtime.threads import POOL

if TYPE_CHECKING:
    from warmfront.workers.providers.gemini.api import Gemini


logger = logging.getLogger("warmfront")


def release_caches(store: Store, caches: ExplicitCaches, api: Callable[[], Gemini]) -> None:
    """What cannot be deleted expires within minutes, and its storage is paid for already."""
    doomed = dict(caches.take_unused())
    try:
        # Only the exact labels of this deployment's failed attempts, so never another's cache.
        if strays := caches.take_strays():
            listed = api().list_caches()
            doomed |= {cache.label: cache.name for cache in listed if cache.label in strays}
    except ProviderFault as fault:
        logger.warning("Gemini's caches could not be listed: %s", fault.kind)
    for deletion in [
        POOL.submit(partial(_delete, store, caches, api, *cache)) for cache in doomed.items()
    ]:
        deletion.result()


def _delete(
    store: Store, caches: ExplicitCaches, api: Callable[[], Gemini], label: str, name: str
) -> None:
    try:
        api().delete_cache(name)
    except ProviderFault as fault:
        if fault.kind != "cache_gone":
            return logger.warning("A Gemini cache is left to expire: %s", fault.kind)
    store.commit(caches.refund(label))
