import math

import pytest

from support.cascade import trial
from warmfront.orchestrator.cascade import bounds


@pytest.mark.parametrize("target", [0.9, 0.98])
def test_asked_after_every_item_the_test_is_wrong_no_more_often_than_it_says(target):
    """Exactly: the chance of each count of errors is carried forward until it is proved."""
    chances, wrong = [1.0], 0.0
    for compared in range(1, round(20 / (1 - target))):
        agreed, erred = [*chances[:40], 0], [0, *chances[:40]]
        chances = [a * target + e * (1 - target) for a, e in zip(agreed, erred, strict=True)]
        for errors, chance in enumerate(chances):
            if chance and not bounds.proves(target, compared, errors, 0.05):
                break
            wrong, chances[errors] = wrong + chance, 0
    assert 0.02 < wrong <= 0.05


def test_the_bounds_are_those_of_the_tests():
    least = bounds.least_sample(0.98, 0.05)
    assert bounds.lower_bound(least - 1, 0, 0.05) < 0.98 <= bounds.lower_bound(least, 0, 0.05)
    assert bounds.lower_bound(0, 0, 0.05) == 0
    tail = sum(math.comb(40, k) * 0.02**k * 0.98 ** (40 - k) for k in range(3, 41))
    assert bounds.refutes(0.98, 40, 3, tail * 1.001) and not bounds.refutes(
        0.98, 40, 3, tail * 0.999
    )


@pytest.mark.parametrize("classes", [5, 10**9])
def test_a_model_that_agrees_takes_over_and_one_that_does_not_is_soon_dropped(classes):
    good, bad = trial(1, 0.995, classes=classes), trial(1, 0.8, classes=classes)
    assert good.cost < 1 / 5 and good.agreement >= 0.98 <= good.report.lower_bound
    assert bad.cost < 1.01 and not bad.adopted and bad.report.status == "given_up"


def test_a_hard_class_stays_on_the_large_model():
    run = trial(1, lambda answer, wave: 0.7 if answer == "0" else 0.999)
    assert set(run.adopted) == set("1234") and run.report.held_back == ("0",) and run.cost < 0.5


def test_a_drift_sends_back_its_own_round_and_the_one_before():
    run = trial(1, lambda answer, wave: 1 if wave < 4 else 0.7)
    assert (run.report.status, run.agreement) == ("drifted", 1)
    assert len(run.adopted) == 2 * (1667 - 41)


def test_a_map_too_small_to_repay_the_sample_is_left_alone():
    run = trial(1, 1, items=600)
    assert (run.cost, run.waves, run.report.status) == (1, 1, "too_small")


@pytest.mark.parametrize("seed", range(30))
def test_every_item_gets_one_answer_whatever_happens(seed):
    share = [1, 0.97, 0.9, 0.5][seed % 4]
    run = trial(seed, share, items=130 + 37 * seed, classes=1 + seed % 7 * 4, target=0.9)
    assert run.report.answered == len(run.adopted) and run.cost <= 1.05 + 1e-9
