"""The cheapest tier that leaves enough time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from warmfront.shared.catalogue.models import Model
from warmfront.shared.tiers.prices import Quote, TierName
from warmfront.shared.tiers.timing import Slack

Reason = Literal["cheapest", "no_time", "no_tier", "unavailable", "failed", "budget", "request"]
EXPLANATIONS: dict[Reason, str] = {
    "cheapest": "it is the cheapest",
    "no_time": "a cheaper tier would not leave enough time",
    "no_tier": "the model has no cheaper tier on its platform",
    "unavailable": "the provider refused a batch",
    "failed": "the call kept failing in a cheaper tier",
    "budget": "a cap has no room for it in a batch",
    "request": "a request with server tools or extra headers is not batched",
}
_ORDER: tuple[TierName, ...] = ("live", "batch", "flex")
"""At one price, live is quickest, and a batch holds no slot."""


class Choice(NamedTuple):
    tier: TierName
    reason: Reason


def choose(model: Model, prices: Quote, slack: Slack, barred: Mapping[TierName, Reason]) -> Choice:
    """The reason is what ruled the cheapest tier out, if anything did."""
    out = dict(barred)
    if model.batch and slack.batch < model.batch.least_seconds:
        out["batch"] = "no_time"
    if model.flex and slack.flex < model.flex.least_seconds:
        out["flex"] = "no_time"
    ranked = sorted((tier for tier in _ORDER if tier in prices.usd), key=prices.usd.__getitem__)
    usd = dict(prices.usd)
    if "flex" in usd:  # What flex does not get through goes live.
        usd["flex"] += (usd["live"] - usd["flex"]) * (1 - slack.flex_share)
    tier = min((tier for tier in ranked if tier not in out), key=usd.__getitem__)
    reason = out.get(ranked[0], "cheapest" if tier == ranked[0] else "no_time")
    return Choice(tier, reason if ranked[1:] else "no_tier")
