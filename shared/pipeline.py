"""The definition of a pipeline. `orchestrator.graph` checks how its steps fit together."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from warmfront.shared.agent import Agent, OutputType
from warmfront.shared.budget import Budget, StatedBudget
from warmfront.shared.definition import Definition, Name, Prose, Seconds
from warmfront.shared.limits import PIPELINE_STEPS

Barrier = Literal["all", "majority", "best-effort"]
StepName = Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")]


class BaseStep(Definition):
    name: StepName
    task: Prose
    """A template: `{{input}}`, `{{step}}` and `{{step.field}}` are filled in, once."""
    needs: tuple[str, ...] = ()
    barrier: Barrier = "all"
    """How many of `needs` must succeed for this step to run."""
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    timeout_seconds: Seconds | None = None
    """For each attempt of each run."""
    approval: bool = False
    """Whether the step waits for a person before it starts."""

    def __init__(self, name: str | None = None, /, **fields: Any) -> None:
        super().__init__(**(fields if name is None else dict(name=name, **fields)))


class Step(BaseStep):
    """One task for one agent or, with `map_over`, one for each item of a list."""

    agent: Agent
    output: OutputType | None = None
    """Overrides the agent's."""
    map_over: str | None = None
    """An input or earlier step, or a field of one. The task sees `{{item}}` and `{{index}}`."""
    concurrency: Annotated[int, Field(gt=0, le=1000)] = 16

    @property
    def cast(self) -> list[Agent]:
        return [self.agent if self.output is None else self.agent.replace(output=self.output)]


class Debate(BaseStep):
    """Agents answer one another in turn. The output is the judge's verdict, or the transcript."""

    agents: Annotated[tuple[Agent, ...], Field(min_length=2, max_length=20)]
    rounds: Annotated[int, Field(gt=0, le=20)] = 2
    judge: Agent | None = None

    @property
    def cast(self) -> list[Agent]:
        return [*self.agents, *([self.judge] if self.judge else [])]


class Pipeline(Definition):
    """Steps that run in waves, each as soon as the steps that it needs have ended."""

    name: Name
    steps: Annotated[tuple[Step | Debate, ...], Field(min_length=1, max_length=PIPELINE_STEPS)]
    brief: Prose = ""
    """Shown to every step, ahead of its task. A template over the inputs."""
    budget: StatedBudget = Field(default_factory=Budget.unlimited)
    on_failure: Literal["fail-fast", "continue"] = "fail-fast"
    timeout_seconds: Seconds | None = None
    stagger_seconds: Annotated[float, Field(ge=0, le=60)] | None = None
    """A fixed interval between steps that share a cold prefix. Overrides the setting."""
