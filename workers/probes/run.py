"""Which models are probed, and with what."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.workers.probes.caller import Caller
from warmfront.workers.probes.checks import Probe, Verdict
from warmfront.workers.providers.registry import PROVIDERS

USUAL_MODELS = {
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-3.8-flash",
    "openai": "gpt-6-luna",
}


def probe_models(
    names: Sequence[str],
    most_usd: float,
    settings: Settings,
    environment: Mapping[str, str],
    store: Store,
) -> Iterator[Verdict]:
    """With no names, one model of each provider that has a key. `most_usd` is for them all."""
    catalogue = Catalogue(settings.models, platforms=Platforms.of(settings, environment))
    providers = {name: of(settings, environment, store) for name, of in PROVIDERS.items()}
    usual = [
        USUAL_MODELS[n] for n, one in providers.items() if n in USUAL_MODELS and one.has_credentials
    ]
    if not (names or usual):
        yield Verdict("live", "problem", "No provider's key is set here, so nothing was called.")
        return
    spent = 0.0
    try:
        for name in dict.fromkeys(names or usual):
            try:
                model = catalogue[name]
                provider = providers[model.provider]
                _ = provider.api
            except InvalidRequest as error:
                yield Verdict(name, "problem", str(error))
                continue
            caller = Caller(model, provider, store, settings.budget, most_usd, spent)
            for verdict in Probe(caller).verdicts():
                yield verdict._replace(check=f"{name}: {verdict.check}")
            spent = caller.usd
    finally:
        for provider in providers.values():
            provider.close()
    yield Verdict("live", "ok", f"These calls cost ${spent:.4f}.")
