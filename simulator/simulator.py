"""The simulator itself: every API behind one port."""

import re
import time
from collections.abc import Callable
from typing import Self

from warmfront.simulator.claude import batches as claude_batches
from warmfront.simulator.claude.api import ClaudeApi
from warmfront.simulator.core import Core
from warmfront.simulator.gemini import batches as gemini_batches
from warmfront.simulator.gemini.api import ROUTE as GEMINI_ROUTE, GeminiApi
from warmfront.simulator.gemini.explicit import CachedContent
from warmfront.simulator.openai import batches as openai_batches
from warmfront.simulator.openai.api import ROUTE as OPENAI_ROUTE, OpenAIApi
from warmfront.simulator.script import Script
from warmfront.simulator.serving.api import Api
from warmfront.simulator.serving.batches import Batches
from warmfront.simulator.serving.server import Exchange, Server


class Simulator(Core):
    """The APIs of Anthropic, Gemini and OpenAI, answering from a script and keeping the bill.

    `clock` gives epoch seconds for cache lifetimes and storage. The two delays are real time:
    until a response's first event, and from there to its last. `seed` fixes which of Gemini's
    implicit cache lookups miss.
    """

    def __init__(
        self,
        script: Script | None = None,
        clock: Callable[[], float] = time.time,
        prefill_seconds: float = 0.0,
        decode_seconds: float = 0.0,
        host: str = "127.0.0.1",
        port: int = 0,
        keep_requests: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(script, clock, prefill_seconds, decode_seconds, keep_requests)
        self._host = host
        self._port = port
        self._server: Server | None = None
        self._claude = ClaudeApi(self)
        self._gemini = GeminiApi(self, seed)
        self.batches = Batches(self, seed)
        self._openai = OpenAIApi(self)
        self._openai_batches = openai_batches.OpenAIBatchApi(self, self.batches)
        self._routes: list[tuple[re.Pattern[str], Api]] = [
            (claude_batches.ROUTE, claude_batches.ClaudeBatchApi(self, self.batches)),
            (gemini_batches.ROUTE, gemini_batches.GeminiBatchApi(self, self.batches)),
            (GEMINI_ROUTE, self._gemini),
            (openai_batches.ROUTE, self._openai_batches),
            (OPENAI_ROUTE, self._openai),
        ]

    def start(self) -> Self:
        if self._server is None:
            self._server = Server(self._host, self._port, self._serve)
            self._port = self._server.server_address[1]
        return self

    def reset(self) -> None:
        """Forget the script, the switches, the caches and the bill, and go on serving."""
        server = self._server
        Simulator.__init__(self, None, self.clock, host=self._host, port=self._port)
        self._server = server

    def close(self) -> None:
        """Stop serving and cut the calls in flight. The bill stays readable."""
        if self._server is not None:
            self._server.close()
            self._server = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("The simulator has no port yet. Call start() or use `with`.")
        host = "127.0.0.1" if self._host in ("", "0.0.0.0") else self._host
        return f"http://{host}:{self._port}"

    def env(self) -> dict[str, str]:
        """The environment variables that point the SDKs here."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "simulated",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": "simulated",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "simulated",
        }

    @property
    def usd(self) -> float:
        """The whole bill so far, with Gemini's cache storage up to the clock's present."""
        self.batches.catch_up()
        return self._calls_usd + self._gemini.explicit.storage_usd()

    @property
    def gemini_caches(self) -> dict[str, CachedContent]:
        """The live explicit caches by name. Deleting one here deletes it on the server."""
        return self._gemini.explicit.live()

    @property
    def openai_files(self) -> dict[str, bytes]:
        """The requests and results of batches that have not been deleted."""
        return self._openai_batches.files

    def evict(self) -> None:
        """Drop every cache entry, as a provider may at any time."""
        self._claude.cache.evict()
        self._openai.cache.evict()
        self._gemini.implicit.evict()
        self._gemini.explicit.evict()

    def _serve(self, exchange: Exchange) -> None:
        matching = (api for route, api in self._routes if route.fullmatch(exchange.path))
        next(matching, self._claude).serve(exchange)
