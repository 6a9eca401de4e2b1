"""How a map's cheaper model has fared. Part of the stored format."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

CascadeStatus = Literal["too_small", "not_cheaper", "sampling", "moved", "given_up", "drifted"]
_STATUSES = {
    "too_small": "The map is too small to repay a sample on the cheaper model.",
    "not_cheaper": "The cheaper model costs too much to repay a sample.",
    "sampling": "The cheaper model is being compared.",
    "moved": "The cheaper model took over.",
    "given_up": "The cheaper model was dropped, since too little of it agrees.",
    "drifted": "The cheaper model was dropped, since its spot checks failed.",
}


class Cascade(Struct, frozen=True, kw_only=True):
    status: CascadeStatus
    compared: int = 0
    """Items that both models answered."""
    disagreed: int = 0
    lower_bound: float = 0.0
    """On agreement, from the sample, at 95% confidence."""
    held_back: tuple[str, ...] = ()
    """The cheaper model's commonest answers that go to the large one, as JSON."""
    answered: int = 0
    """Items whose answer is the cheaper model's."""
    price_ratio: float = 0.0
    """The cheaper model's price over the large one's, when the step began."""

    @property
    def summary(self) -> str:
        said = _STATUSES[self.status]
        if not self.compared:
            return said
        return (
            f"{said} It gave {self.answered:,} answers. The models differed on {self.disagreed:,} "
            f"of {self.compared:,} items; the sample proves {self.lower_bound:.2%} agreement."
        )
