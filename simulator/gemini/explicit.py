"""Explicit caches, which are billed once as input and then for every second that they are kept."""

import itertools
import secrets
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime

from warmfront.simulator.core import Call, Core
from warmfront.simulator.gemini import wire
from warmfront.simulator.gemini.prompt import Prompt
from warmfront.simulator.models import base_name
from warmfront.simulator.request import Json
from warmfront.simulator.serving.errors import ApiError, Rejection

_DEFAULT_TTL_SECONDS = 3_600
_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 100, 1_000
_MAX_DISPLAY_NAME = 128


@dataclass(eq=False)
class CachedContent:
    name: str
    display_name: str
    model: str
    tokens: int
    created_at: float
    expires_at: float
    source: Json = field(repr=False)
    usd_per_second: float = field(repr=False)
    billed_until: float = field(repr=False)

    def metadata(self) -> Json:
        return {
            "name": self.name,
            "displayName": self.display_name,
            "model": self.model,
            "createTime": _timestamp(self.created_at),
            "expireTime": _timestamp(self.expires_at),
            "usageMetadata": {"totalTokenCount": self.tokens},
        }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _expiry(body: Json, now: float) -> float:
    if "ttl" in body and "expireTime" in body:
        raise Rejection("Only one of ttl and expireTime may be set.")
    if "expireTime" in body:
        expires_at = datetime.fromisoformat(body["expireTime"]).timestamp()
    elif (ttl := body.get("ttl", f"{_DEFAULT_TTL_SECONDS}s")).endswith("s"):
        expires_at = now + float(ttl[:-1])
    else:
        raise Rejection("Invalid value at 'ttl': a duration must end with 's'.")
    if not now < expires_at < datetime(9999, 1, 1, tzinfo=UTC).timestamp():
        raise Rejection("The expiry must be a time in the future.")
    return expires_at


class ExplicitCaches:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._caches: dict[str, CachedContent] = {}
        self._storage_usd = 0.0
        self._serials = itertools.count(1)
        self._lock = threading.RLock()

    def live(self) -> dict[str, CachedContent]:
        """The store itself. Storage is billed up to now, so the caller may delete from it."""
        with self._lock:
            for cache in list(self._caches.values()):
                self._settle(cache)
            return self._caches

    def storage_usd(self) -> float:
        self.live()
        return self._storage_usd

    def evict(self) -> None:
        with self._lock:
            self.live().clear()

    def get(self, name: str) -> CachedContent:
        with self._lock:
            cache = self._caches.get(name)
            if cache is None or not self._settle(cache):
                raise ApiError(403, "CachedContent not found (or permission denied)")
            return cache

    def create(
        self, collection: str, body: Json, headers: dict[str, str], multiplier: float
    ) -> CachedContent:
        name = base_name(body["model"])
        model = self._core.find_model(name)
        if model.storage_price is None:
            raise Rejection(f"models/{name} is not supported for createCachedContent.")
        display_name = body.get("displayName", "")
        if len(display_name) > _MAX_DISPLAY_NAME:
            raise Rejection(f"displayName must be at most {_MAX_DISPLAY_NAME} characters.")
        prompt = Prompt(body, model, complete=False)
        least = max(model.min_explicit_tokens, 2_048 * collection.startswith("projects/"))
        if prompt.tokens < least:
            raise Rejection(
                f"Cached content is too small. total_token_count={prompt.tokens}, "
                f"min_total_token_count={least}"
            )
        if prompt.tokens > model.window:
            raise Rejection(wire.too_long(prompt.tokens, model.window))
        now = self._core.clock()
        with self._lock:
            cache = CachedContent(
                # Names sort by age, so that a page token can be the last name seen.
                name=f"{collection}/{next(self._serials):08d}{secrets.token_hex(8)}",
                display_name=display_name,
                model=body["model"],
                tokens=prompt.tokens,
                created_at=now,
                expires_at=_expiry(body, now),
                source=body,
                usd_per_second=prompt.tokens * model.storage_price / 1e6 / 3_600,
                billed_until=now,
            )
            self.live()[cache.name] = cache
        request = prompt.request(name, body, headers)
        call = Call("cache_create", "gemini", name, now, request, prompt.tokens, completed=True)
        self._core.bill(call, model, multiplier)
        return cache

    def update(self, name: str, body: Json) -> CachedContent:
        if not body or body.keys() - {"ttl", "expireTime"}:
            raise Rejection("Only the ttl or the expireTime of a CachedContent can be updated.")
        with self._lock:
            cache = self.get(name)
            cache.expires_at = _expiry(body, self._core.clock())
            return cache

    def delete(self, name: str) -> None:
        with self._lock:
            self._caches.pop(self.get(name).name, None)

    def page(self, collection: str, query: Json) -> Json:
        size = int(query.get("pageSize", 0)) or _DEFAULT_PAGE_SIZE
        if size < 0:
            raise Rejection("pageSize must not be negative.")
        size = min(size, _MAX_PAGE_SIZE)
        after = f"{collection}/{query.get('pageToken', '')}"
        with self._lock:
            rest = [c for n, c in self.live().items() if n.startswith(collection) and n > after]
        page: Json = {"cachedContents": [cache.metadata() for cache in rest[:size]]} if rest else {}
        if len(rest) > size:
            page["nextPageToken"] = rest[size - 1].name.rpartition("/")[2]
        return page

    def _settle(self, cache: CachedContent) -> bool:
        """Bill the storage so far, drop the cache if it has expired, and say if it is live."""
        now = self._core.clock()
        until = max(cache.billed_until, min(now, cache.expires_at))
        self._storage_usd += (until - cache.billed_until) * cache.usd_per_second
        cache.billed_until = until
        if cache.expires_at <= now:
            self._caches.pop(cache.name, None)
        return cache.expires_at > now
