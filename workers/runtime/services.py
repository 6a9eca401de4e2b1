"""The services that the runs of one worker share."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlsplit

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.errors import WarmfrontError
from warmfront.shared.redaction import Redactor
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.user_code.resources import Resources
from warmfront.workers.batches.intervals import Intervals
from warmfront.workers.batches.tending import BatchTender
from warmfront.workers.functions.calling import StepFunctions
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.providers.rate_limits import SlowStart
from warmfront.workers.providers.registry import PROVIDERS
from warmfront.workers.runtime.heartbeat import Heartbeat
from warmfront.workers.runtime.registry import CodeSource
from warmfront.workers.runtime.session_cache import SessionCache
from warmfront.workers.tools.execution.invocation import StuckCalls
from warmfront.workers.tools.mcp.hub import McpHub


class Services:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        queue: str,
        owners: Sequence[str],
        code: CodeSource,
        mcp_servers: Sequence[McpServer],
        environment: Mapping[str, str],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store = store
        self.settings = settings
        self.queue = queue
        self.owners = owners
        """Whose history this worker's retention applies to."""
        self.code = code
        self.clock = clock
        self.catalogue = Catalogue(settings.models, clock, Platforms.of(settings, environment))
        self.providers = {name: of(settings, environment, store) for name, of in PROVIDERS.items()}
        for model in settings.rate_limits:
            self.catalogue.capabilities(model)  # A misspelt name would limit nothing.
        self.slow_starts = defaultdict[str, SlowStart](SlowStart)
        self.mcp = McpHub(mcp_servers)
        self.session_cache = SessionCache(store)
        self.heartbeat = Heartbeat(store, queue, private=settings.redis_url is None)
        self.resources = Resources()
        self.batches = BatchTender(
            store,
            self.providers,
            self.catalogue,
            queue,
            self.heartbeat.name,
            Intervals.of(settings),
        )
        self.stuck_calls = StuckCalls()
        keys = (environment.get(one.api_key_env or "", "") for one in settings.models.values())
        self.redactor = Redactor(
            environment, urlsplit(store.db.url).password or "", *map(str.strip, keys)
        )
        self.functions = StepFunctions(
            code.functions, store, self.resources, self.stuck_calls, self.redactor
        )
        self.draining = threading.Event()
        """Once set, each run hands itself over before its next step."""

    def close(self) -> None:
        self.resources.close()
        self.mcp.close()
        for provider in self.providers.values():
            provider.close()

    def preload(self) -> None:
        """Loads the prices, and each SDK that has credentials, so that the first job is quick."""
        for name in self.catalogue.names:
            # A job that needs what is missing says what is wrong.
            with contextlib.suppress(WarmfrontError, ProviderFault):
                if (provider := self.providers[self.catalogue[name].provider]).has_credentials:
                    _ = provider.api
