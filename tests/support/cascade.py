"""Plays the policy for a cheaper model against made-up answers, with no loop and no store."""

import random
from typing import NamedTuple

from warmfront.orchestrator.cascade.policy import decide

PRICE_RATIO = 0.05


class Trial(NamedTuple):
    cost: float
    """As a share of the large model's bill."""
    agreement: float
    """Of the answers that the cheaper model gave."""
    waves: int
    adopted: list
    report: object


def trial(seed, agreement, items=10_000, classes=5, target=0.98):
    """`agreement` is a share, or a function of the cheaper answer and the wave."""
    chance, cheap, large, truth, waves = random.Random(seed), {}, {}, {}, 0
    while True:
        decision = decide(range(items), target, PRICE_RATIO, cheap, large)
        if not (decision.cheap or decision.large):
            break
        for item in decision.cheap:
            cheap[item] = answer = str(chance.randrange(classes))
            share = agreement(answer, waves) if callable(agreement) else agreement
            truth[item] = answer if chance.random() < share else "other"
        large |= {item: truth.get(item, "other") for item in decision.large}
        waves += 1
    adopted = decision.adopted
    assert sorted([*adopted, *large]) == list(range(items))
    agreed = sum(cheap[item] == truth[item] for item in adopted) / len(adopted) if adopted else 1
    cost = (len(large) + PRICE_RATIO * len(cheap)) / items
    return Trial(cost, agreed, waves, [cheap[item] for item in adopted], decision.report)
