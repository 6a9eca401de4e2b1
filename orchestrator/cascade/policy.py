"""From the answers so far, the runs that a map with a cheaper model needs next.

Items go in rounds, in a random order. Until agreement is proved, both models answer all of a round.
After that the cheaper one does, and the large one checks a few and takes the answers that are held
back. The rounds are worked through from the first each time, so nothing but answers is stored.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from warmfront.orchestrator.cascade import bounds
from warmfront.shared.records.cascade import Cascade, CascadeStatus

ALPHAS = (0.04, 0.005, 0.003, 0.002)
"""For the test of all answers, and for those of ever fewer classes. Together they are 5%."""
ALARM = 0.05
LEAST_OF_A_CLASS = 10
CHECKED_SHARE, ROUNDS = 0.025, 6
WASTED_SHARE = 0.04
"""Of the large model's bill, the most that goes on a sample which may prove nothing."""

Answers = Mapping[int, str | None]
"""By item: the fields that must agree, or `None` if the run failed. One not yet run is missing."""


@dataclass(frozen=True)
class Decision:
    cheap: list[int]
    large: list[int]
    """The items that each model has still to answer now."""
    checked: frozenset[int]
    """Those of `large` that the cheaper model answers too."""
    later: int
    """How many items wait for later rounds."""
    adopted: list[int]
    """Those whose cheaper answer is final."""
    report: Cascade


@dataclass
class _Count:
    compared: int = 0
    errors: int = 0

    def add(self, agrees: bool) -> None:
        self.compared, self.errors = self.compared + 1, self.errors + (not agrees)


@dataclass
class _Test(_Count):
    """Of the answers outside some classes. It counts only items drawn after they were chosen."""

    alpha: float = ALPHAS[0]
    without: frozenset[str] = frozenset()


@dataclass
class _Rounds:
    order: Sequence[int]
    target: float
    price_ratio: float
    cheap: Answers
    large: Answers
    status: CascadeStatus = "sampling"
    done: int = 0
    has_classes: bool = False
    tests: list[_Test] = field(default_factory=lambda: [_Test()])
    proof: _Test | None = None
    checks: _Count = field(default_factory=_Count)
    classes: dict[str, _Count] = field(default_factory=dict)
    owed: list[int] = field(default_factory=list)
    """Held back in the last round. The large model answers them during the next."""
    unconfirmed: list[int] = field(default_factory=list)
    """They wait for one more round's checks, since a drift may have begun late in their own."""
    adopted: list[int] = field(default_factory=list)

    def decide(self) -> Decision:
        total, least = len(self.order), bounds.least_sample(self.target, ALPHAS[0])
        if not self._pays(1) or (total - 2 * least) * (1 - self.price_ratio) < least:
            self.status = "too_small" if self._pays(1) else "not_cheaper"
        checked = max(math.ceil(0.8 / (1 - self.target)), int(CHECKED_SHARE * total / ROUNDS))
        while self.status in ("sampling", "moved") and self.done < total:
            size = max(20 * checked, math.ceil(total / ROUNDS)) if self.proof else least
            items = self.order[self.done : self.done + size]
            both = items[:checked] if self.proof else items
            cheap, large = _lacking(items, self.cheap), _lacking([*both, *self.owed], self.large)
            if cheap or large:
                later = total - self.done - len(items)
                return Decision(cheap, large, frozenset(large), later, self.adopted, self._report())
            self.done += len(items)
            if self.proof:
                self._check(both, items[checked:])
            else:
                self._sample(items, least)
        if self.status != "drifted":
            self.adopted += self.unconfirmed
        kept = set(self.adopted)
        rest = _lacking((item for item in self.order if item not in kept), self.large)
        checks = frozenset(item for item in rest if item in self.cheap)
        return Decision([], rest, checks, 0, self.adopted, self._report())

    def _sample(self, items: Sequence[int], least: int) -> None:
        if not self.classes:
            self.has_classes = len({self.cheap[item] for item in items}) <= len(items) / 4
        for name, agrees in self._record(items):
            for test in self.tests:
                if name not in test.without:
                    test.add(agrees)
        for test in self.tests:
            if bounds.proves(self.target, test.compared, test.errors, test.alpha):
                self.proof, self.status = test, "moved"
                return

        latest = self.tests[-1]
        weak = {
            name
            for name, count in self.classes.items()
            if count.errors > max(1, count.compared * (1 - self.target))
        }
        if weak - latest.without and len(self.tests) < len(ALPHAS):
            latest = _Test(alpha=ALPHAS[len(self.tests)], without=latest.without | weak)
            self.tests.append(latest)
        share = (
            sum(n.compared for c, n in self.classes.items() if c not in latest.without) / self.done
        )
        wasted = self.done * self.price_ratio > WASTED_SHARE * len(self.order)
        is_long = self.done >= 12 * least or (wasted and self.done >= 2 * least)
        if is_long or not self._pays(share) or self._fails(latest):
            self.status = "given_up"

    def _check(self, both: Sequence[int], rest: Sequence[int]) -> None:
        trusted, latest = self._trusted(), _Count()
        self._record(self.owed)
        for name, agrees in self._record(both):
            if name in trusted:
                latest.add(agrees)
                self.checks.add(agrees)
        if self._fails(latest) or self._fails(self.checks):
            self.status = "drifted"
            return
        trusted = self._trusted()
        earlier, owed = self._split(self.unconfirmed, trusted)
        self.adopted += earlier
        self.unconfirmed, held_back = self._split(rest, trusted)
        self.owed = owed + held_back
        # Rare classes are held back only until enough of them have been compared.
        hard = self._held_back()
        usable = sum(self._class(item) not in hard for item in both) / len(both)
        if rest and not self._pays(usable):
            self.status = "given_up"

    def _record(self, items: Iterable[int]) -> list[tuple[str, bool]]:
        pairs = [
            (name, self.cheap[item] == self.large[item])
            for item in items
            if (name := self._class(item)) is not None and self.large[item] is not None
        ]
        for name, agrees in pairs:
            self.classes.setdefault(name, _Count()).add(agrees)
        return pairs

    def _class(self, item: int) -> str | None:
        answer = self.cheap[item]
        return answer if self.has_classes or answer is None else ""

    def _held_back(self) -> set[str | None]:
        """To hold back more than the proof did only removes errors, so it needs no proof."""
        hard = (name for name, count in self.classes.items() if self._fails(count))
        return {None, *hard, *(self.proof.without if self.proof else ())}

    def _trusted(self) -> set[str]:
        known = {name for name, n in self.classes.items() if n.compared >= LEAST_OF_A_CLASS}
        return known - self._held_back()

    def _split(self, items: Sequence[int], trusted: set[str]) -> tuple[list[int], list[int]]:
        kept = [item for item in items if self._class(item) in trusted]
        return kept, [item for item in items if self._class(item) not in trusted]

    def _fails(self, count: _Count) -> bool:
        return bounds.refutes(self.target, count.compared, count.errors, ALARM)

    def _pays(self, share: float) -> bool:
        """The cheaper model answers every item, and spares the large one only this share."""
        return share > 1.1 * self.price_ratio + 2 * CHECKED_SHARE

    def _report(self) -> Cascade:
        test = self.proof or self.tests[0]
        seen = Counter({name: count.compared for name, count in self.classes.items() if name})
        held_back = self._held_back()
        return Cascade(
            status=self.status,
            compared=sum(count.compared for count in self.classes.values()),
            disagreed=sum(count.errors for count in self.classes.values()),
            lower_bound=bounds.lower_bound(test.compared, test.errors, test.alpha),
            held_back=tuple(name for name, _ in seen.most_common() if name in held_back)[:20],
            answered=len(self.adopted),
            price_ratio=self.price_ratio,
        )


def decide(
    order: Sequence[int], target: float, price_ratio: float, cheap: Answers, large: Answers
) -> Decision:
    """`order` is the items in a random order, the same each time."""
    return _Rounds(order, target, price_ratio, cheap, large).decide()


def _lacking(items: Iterable[int], answers: Answers) -> list[int]:
    return [item for item in items if item not in answers]
