"""What a count of agreements proves. Nothing here is a large-sample approximation."""

from __future__ import annotations

import math
from bisect import bisect_left

_BETS = {0.1: 0.1, 0.25: 0.6, 0.5: 0.2, 0.75: 0.1}
"""Guesses at the true rate of errors, as shares of the rate that is tested, with their weights."""


def proves(agreement: float, compared: int, errors: int, alpha: float) -> bool:
    """Whether the true agreement is above this, with a chance of at most `alpha` of being wrong.

    It is a sequential likelihood-ratio test. If the agreement is no higher, the weighted ratio is a
    supermartingale, and by Ville's inequality it ever reaches 1 / alpha with at most that chance.
    So it may be asked again after every round, which a Clopper-Pearson bound may not.
    """
    rate, agreed = 1 - agreement, compared - errors
    logs = [
        math.log(weight)
        + errors * math.log(share)
        + agreed * math.log((1 - share * rate) / agreement)
        for share, weight in _BETS.items()
    ]
    top = max(logs)
    return top + math.log(sum(math.exp(log - top) for log in logs)) >= -math.log(alpha)


def lower_bound(compared: int, errors: int, alpha: float) -> float:
    """The highest agreement that is proved, in steps of 0.0001."""
    steps = range(1, 10_000)
    return (
        bisect_left(steps, True, key=lambda n: not proves(n / 10_000, compared, errors, alpha))
        / 10_000
    )


def least_sample(agreement: float, alpha: float) -> int:
    """The smallest that can prove it, which is one with no error."""
    return bisect_left(range(10**9), True, key=lambda count: proves(agreement, count, 0, alpha))


def refutes(agreement: float, compared: int, errors: int, alpha: float) -> bool:
    """Whether so many errors have a binomial chance below `alpha`, at this agreement."""
    if errors <= compared * (1 - agreement):
        return False
    ways, log_agree, log_err = (
        math.lgamma(compared + 1),
        math.log(agreement),
        math.log1p(-agreement),
    )
    chances = (
        ways
        - math.lgamma(k + 1)
        - math.lgamma(compared - k + 1)
        + k * log_err
        + (compared - k) * log_agree
        for k in range(errors, compared + 1)
    )
    return sum(map(math.exp, chances)) < alpha
