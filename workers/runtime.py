"""Everything that the runs of one worker share."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlsplit

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.mcp import McpServer
from warmfront.shared.platforms import Platforms
from warmfront.shared.redaction import Redactor
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.workers.code import CodeSource
from warmfront.workers.keeper import Keeper
from warmfront.workers.library import Library
from warmfront.workers.providers import Providers
from warmfront.workers.tools.invocation import StuckCalls
from warmfront.workers.tools.mcp import McpHub


class Runtime:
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
        self.providers = Providers(settings, environment)
        self.mcp = McpHub(mcp_servers)
        self.library = Library(store)
        self.keeper = Keeper(store, queue, private=settings.redis_url is None)
        self.stuck_calls = StuckCalls()
        self.redactor = Redactor(environment, urlsplit(store.db.url).password or "")
        self.draining = threading.Event()
        """Once set, each run hands itself over before its next step."""

    def close(self) -> None:
        self.mcp.close()
        self.providers.close()
