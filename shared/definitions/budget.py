"""Spending caps."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Struct
from pydantic import AfterValidator, Field, PlainSerializer

from warmfront.shared.definitions.base import Definition, Name

Tokens = Annotated[int, Field(ge=0)] | None
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None


class Budget(Definition):
    """Caps on spending; `None` lifts one. Hours and days are rolling windows.

    The token defaults are an agent's, and stop runaways: the hourly and daily ones count each
    tenant apart, and leave out a map's items. On a pipeline, a tenant or the deployment only the
    caps that you state apply, and "per run" means per job.
    """

    tokens_per_run: Tokens = 2_000_000
    tokens_per_hour: Tokens = 10_000_000
    tokens_per_day: Tokens = 100_000_000
    usd_per_run: Dollars = None
    usd_per_hour: Dollars = None
    usd_per_day: Dollars = None
    on_full: Literal["fail", "wait"] = "fail"
    """What a run does when an hourly or daily cap has no room for it."""

    @classmethod
    def unlimited(cls) -> Budget:
        return cls.model_validate(dict.fromkeys(CAPS))

    def stated(self) -> Budget:
        """This budget without the defaults."""
        return Budget.unlimited().model_copy(update=self.model_dump(exclude_unset=True))

    def caps(self) -> dict[str, float]:
        return {name: cap for name in CAPS if (cap := getattr(self, name)) is not None}


CAPS = tuple(name for name in Budget.model_fields if "_per_" in name)
StatedBudget = Annotated[Budget, AfterValidator(Budget.stated)]
AgentBudget = Annotated[Budget, PlainSerializer(lambda one: one.model_dump(exclude_unset=True))]
"""It travels without its defaults, so that a worker can tell them from what was stated."""
ScopeKind = Literal["run", "job", "agent", "default", "pipeline", "tenant", "deployment"]
"""`default` is an agent's default caps, for one tenant."""
TENANT_SEPARATOR = "\u00a0for "
"""In the name of such a scope. No name holds a no-break space, so two never run together."""


class Scope(Struct, frozen=True, omit_defaults=True):
    """One thing whose spending is counted, with its caps by `Budget` field name."""

    kind: ScopeKind
    name: str
    caps: dict[str, float] = {}
    waits: bool = False
    """Whether a run waits for a full window."""
    defaults: dict[str, float] = {}
    """An agent's hourly and daily caps that nobody stated."""


class Tenant(Definition):
    """A customer whose spending is reported apart, and capped across all of its jobs."""

    name: Name
    budget: StatedBudget = Field(default_factory=Budget.unlimited)

    def __init__(self, name: str, budget: Budget | None = None) -> None:
        super().__init__(**dict[str, Any](name=name, **({"budget": budget} if budget else {})))

    @property
    def states_caps(self) -> bool:
        return "budget" in self.model_fields_set
