"""One run of the desk, apart from the user's data: its own Redis, worker and cold provider."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.demo.desk import desk, inputs
from warmfront.orchestrator.demo.script import script
from warmfront.shared.catalogue.models import Model, ModelOverride
from warmfront.shared.definitions.policies import CachePolicy
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.settings import Settings
from warmfront.simulator import Model as SimulatedModel, Prices, Simulator

PREFILL_SECONDS = 0.5
DECODE_SECONDS = 0.8
_SDKS = {"anthropic": "anthropic", "gemini": "google.genai", "openai": "openai"}
_PROVIDER_VARIABLES = ("ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_")
_PLATFORM_SETTINGS = ("WARMFRONT_CLAUDE_PLATFORM", "WARMFRONT_BEDROCK_GEOGRAPHY")


@dataclass(frozen=True)
class Trial:
    client: Client
    model: Model
    simulator: Simulator | None

    def start(self, cache: CachePolicy, cap_usd: float | None = None) -> Job:
        return self.client.submit(desk(self.model, cache, cap_usd), inputs(self.model))


@contextmanager
def own_environment(*, live: bool) -> Iterator[None]:
    """Hides the user's settings, and their keys too unless the run is live."""

    def is_kept(name: str) -> bool:
        if name.startswith("WARMFRONT_"):
            return name == "WARMFRONT_MODELS" or (live and name in _PLATFORM_SETTINGS)
        return live or not (name.startswith(_PROVIDER_VARIABLES) or name.endswith("_PROXY"))

    kept = {name: value for name, value in os.environ.items() if is_kept(name.upper())}
    with _environment({**kept, "WARMFRONT_EMBEDDING_MODEL": "off"}):
        yield


@contextmanager
def trial(
    model: Model,
    *,
    live: bool = False,
    paced: bool = True,
    clock: Callable[[], float] | None = None,
) -> Iterator[Trial]:
    # Left to the first call, the import would be timed as a wait for the cache.
    if sdk := _SDKS.get(model.provider):
        try:
            importlib.import_module(sdk)
        except ModuleNotFoundError:
            raise InvalidRequest(
                f"{model.name} needs the extra: install warmfront[{sdk}]."
            ) from None
    with ExitStack() as stack:
        simulator = None if live else stack.enter_context(_simulator(model, paced))
        if simulator and clock:
            simulator.clock = clock
        variables: Mapping[str, str] = simulator.env() if simulator else {}
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="warmfront-demo-"))
        # A client takes a copy of the environment when it is made.
        with _environment({**os.environ, **variables}):
            models = _served_by(simulator) if simulator else Settings.load().models
            if clock:  # Prices are dated, and such a clock may run on for years.
                stated = models.get(model.name, ModelOverride())
                models[model.name] = stated.model_copy(update={"prices": model.prices})
            client = Client(home=home, shutdown_seconds=1, clock=clock, models=models)
            stack.enter_context(client)
        yield Trial(client, model, simulator)


def _served_by(simulator: Simulator) -> dict[str, ModelOverride]:
    """The user's own models, with every other server replaced by the simulator."""
    moved = {"base_url": f"{simulator.url}/v1", "api_key_env": None}
    models = Settings.load().models.items()
    return {name: one.model_copy(update=moved) if one.base_url else one for name, one in models}


def _simulator(model: Model, paced: bool) -> Simulator:
    simulator = Simulator(script, keep_requests=False)
    if paced:
        simulator.prefill_seconds, simulator.decode_seconds = PREFILL_SECONDS, DECODE_SECONDS
    if (name := model.api_name or model.name) not in simulator.models or model.base_url:
        prices = Prices(**model.prices[0].model_dump(exclude={"above_tokens"}))
        simulator.models[name] = SimulatedModel(
            prices, model.min_cache_tokens, breakpoints=model.markers > 0
        )
    return simulator


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    def become(wanted: Mapping[str, str]) -> None:
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)

    before = dict(os.environ)
    become(variables)
    try:
        yield
    finally:
        become(before)
