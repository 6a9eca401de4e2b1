"""Spending caps."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Struct
from pydantic import AfterValidator, Field

from warmfront.shared.definition import Definition, Name

Tokens = Annotated[int, Field(ge=0)] | None
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None


class Budget(Definition):
    """Caps on spending; `None` lifts one. Hours and days are rolling windows.

    The token defaults are an agent's. On a pipeline, a tenant or the deployment only the caps
    that you state apply, and "per run" means per job.
    """

    tokens_per_run: Tokens = 2_000_000
    tokens_per_hour: Tokens = 10_000_000
    tokens_per_day: Tokens = 100_000_000
    usd_per_run: Dollars = None
    usd_per_hour: Dollars = None
    usd_per_day: Dollars = None

    @classmethod
    def unlimited(cls) -> Budget:
        return cls(**dict.fromkeys(cls.model_fields))

    def stated(self) -> Budget:
        """This budget without the defaults."""
        return Budget.unlimited().model_copy(update=self.model_dump(exclude_unset=True))

    def caps(self) -> dict[str, float]:
        return {name: cap for name, cap in self if cap is not None}


StatedBudget = Annotated[Budget, AfterValidator(Budget.stated)]
ScopeKind = Literal["run", "job", "agent", "pipeline", "tenant", "deployment"]


class Scope(Struct, frozen=True):
    """One thing whose spending is counted, with its caps by `Budget` field name."""

    kind: ScopeKind
    name: str
    caps: dict[str, float] = {}


class Tenant(Definition):
    """A customer whose spending is reported apart, and capped across all of its jobs."""

    name: Name
    budget: StatedBudget = Field(default_factory=Budget.unlimited)

    def __init__(self, name: str, budget: Budget | None = None) -> None:
        fields: dict[str, Any] = {"name": name, "budget": budget or Budget.unlimited()}
        super().__init__(**fields)
