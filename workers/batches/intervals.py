"""How often batches are looked at. One setting scales them all."""

from __future__ import annotations

from typing import NamedTuple

from warmfront.shared.settings import Settings


class Intervals(NamedTuple):
    poll: float

    @classmethod
    def of(cls, settings: Settings) -> Intervals:
        return cls(settings.batch_poll_seconds)

    def after(self, age: float) -> float:
        """Until the next poll. A small batch may end within seconds."""
        return min(self.poll, max(self.quiet, age / 4))

    @property
    def quiet(self) -> float:
        """A batch is sent once no call has joined it for so long."""
        return self.poll / 10

    @property
    def gathering(self) -> float:
        """Or its first call has waited so long. One that closely follows another always waits."""
        return self.poll * 4

    @property
    def appearing(self) -> float:
        """A batch that the provider does not list by then was never created."""
        return self.poll * 10

    @property
    def held(self) -> float:
        """Between looks at a cap that is full, or tries at a provider's full queue."""
        return self.poll * 10

    @property
    def kept(self) -> float:
        """Collected results stay at the provider so long, in case a failover undoes our copy."""
        return self.poll * 10
