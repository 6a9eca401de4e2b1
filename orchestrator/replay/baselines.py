"""What transcripts cost as recorded, and would cost on a plain loop.

A plain loop only appends, so its bill follows from the sizes and the times, without playing it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from warmfront.orchestrator.replay.schedule import Scheduled
from warmfront.orchestrator.replay.transcript import Replied, Transcript
from warmfront.shared import plain_loop
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.models import Model, ModelOverride
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import block_text
from warmfront.shared.text import estimate_tokens


class Recorded(NamedTuple):
    usd: float
    transcripts: int
    """How many have their usage, and a model with a known price."""
    models: list[str]


def recorded(transcripts: Sequence[Transcript], catalogue: Catalogue) -> Recorded:
    @cache
    def model_named(name: str) -> Model | None:
        name = name.rpartition("/")[2]
        # The price list knows many models that the catalogue does not.
        for source in (catalogue, Catalogue({name: ModelOverride(provider="anthropic")})):
            try:
                return source[name]
            except InvalidRequest:
                continue
        return None

    priced = [
        (number, model, reply.tokens)
        for number, transcript in enumerate(transcripts)
        for reply in transcript.billed
        if reply.tokens and (model := model_named(reply.model))
    ]
    return Recorded(
        sum(model.usd(tokens) for _, model, tokens in priced),
        len({number for number, _, _ in priced}),
        sorted({model.name for _, model, _ in priced}),
    )


def plain_usd(schedule: Sequence[Scheduled], model: Model, ttl: Ttl | None) -> Iterator[float]:
    """For each transcript. With no `ttl`, nothing is cached."""
    now, last_used = 0.0, dict[str, float]()
    for transcript, pause in schedule:
        texts = [*(tool.text for tool in transcript.tools), transcript.instructions]
        prefix, name = sum(map(estimate_tokens, texts)), "".join(texts)
        usd, prompt, sent, now = 0.0, prefix, prefix, now + pause
        for step in transcript.steps:
            now += step.after_seconds
            prompt, output = prompt + estimate_tokens(step.asked), _output(step.reply)
            if ttl is None:
                usd += plain_loop.uncached_usd(model, prompt, output)
            else:
                is_warm = now < last_used.get(name, -math.inf) + model.lifetime(ttl)
                usd += plain_loop.cached_usd(model, prompt, sent * is_warm, output, ttl)
            sent, last_used[name] = prompt, now
            prompt += output + sum(max(1, estimate_tokens(text)) for text in step.results)
        yield usd


def _output(reply: Replied) -> int:
    return sum(map(estimate_tokens, [reply.thinking, reply.text, *map(block_text, reply.calls)]))
