"""The definition of a pipeline. `orchestrator.graph` checks how its steps fit together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from warmfront.shared.definitions.agent import Agent, OutputType
from warmfront.shared.definitions.base import Definition, Many, Name, Prose, Seconds
from warmfront.shared.definitions.budget import Budget, StatedBudget
from warmfront.shared.limits import PIPELINE_STEPS

Barrier = Literal["all", "majority", "best-effort"]
StepKindName = Literal["agent", "map", "debate"]
StepName = Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")]


class BaseStep(Definition):
    name: StepName
    task: Prose
    """A template: `{{input}}`, `{{step}}` and `{{step.field}}` are filled in, once."""
    needs: Annotated[Many[str], AfterValidator(lambda needs: tuple(dict.fromkeys(needs)))] = ()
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
    map_over: Annotated[str, Field(pattern=r"\w")] | None = None
    """An input or earlier step, or a field of one. The task sees `{{item}}` and `{{index}}`."""
    concurrency: Annotated[int, Field(gt=0, le=1000)] = 16
    max_failed_items: NonNegativeInt = 0
    """How many items of a map may fail while the step still succeeds."""

    if TYPE_CHECKING:  # Type checkers would otherwise insist on name=.

        def __init__(
            self,
            name: str,
            *,
            agent: Agent,
            task: str,
            needs: Sequence[str] = ...,
            barrier: Barrier = ...,
            retries: int = ...,
            timeout_seconds: float | None = ...,
            approval: bool = ...,
            output: OutputType | None = ...,
            map_over: str | None = ...,
            concurrency: int = ...,
            max_failed_items: int = ...,
        ) -> None: ...

    @property
    def cast(self) -> list[Agent]:
        return [self.agent if self.output is None else self.agent.replace(output=self.output)]

    @property
    def kind(self) -> StepKindName:
        return "map" if self.map_over else "agent"

    @property
    def map_source(self) -> str | None:
        return self.map_over.strip("{} ") if self.map_over else None

    @property
    def output_type(self) -> OutputType | None:
        return self.agent.output if self.output is None else self.output

    def with_agents(self, change: Callable[[Agent], Agent]) -> Step:
        return self.model_copy(update={"agent": change(self.agent)})


class Debate(BaseStep):
    """Agents answer one another in turn. The output is the judge's verdict, or the transcript."""

    agents: Annotated[Many[Agent], Field(min_length=2, max_length=20)]
    rounds: Annotated[int, Field(gt=0, le=20)] = 2
    judge: Agent | None = None
    kind: ClassVar[StepKindName] = "debate"
    map_source: ClassVar[None] = None

    if TYPE_CHECKING:

        def __init__(
            self,
            name: str,
            *,
            agents: Sequence[Agent],
            task: str,
            rounds: int = ...,
            judge: Agent | None = ...,
            needs: Sequence[str] = ...,
            barrier: Barrier = ...,
            retries: int = ...,
            timeout_seconds: float | None = ...,
            approval: bool = ...,
        ) -> None: ...

    @property
    def cast(self) -> list[Agent]:
        return [*self.agents, *([self.judge] if self.judge else [])]

    @property
    def output_type(self) -> OutputType | None:
        return self.judge.output if self.judge else None

    def with_agents(self, change: Callable[[Agent], Agent]) -> Debate:
        agents, judge = tuple(map(change, self.agents)), self.judge and change(self.judge)
        return self.model_copy(update={"agents": agents, "judge": judge})


AnyStep = Step | Debate


class Pipeline(Definition):
    """Steps that run in waves. A wave is all the steps whose needs have ended."""

    name: Name
    steps: Annotated[Many[Step | Debate], Field(min_length=1, max_length=PIPELINE_STEPS)]
    brief: Prose = ""
    """Shown to every step, ahead of its task. A template over the inputs."""
    budget: StatedBudget = Field(default_factory=Budget.unlimited)
    on_failure: Literal["fail-fast", "continue"] = "fail-fast"
    timeout_seconds: Seconds | None = None
    stagger_seconds: Annotated[float, Field(ge=0, le=60)] | None = None
    """A fixed interval between steps that share a cold prefix. Overrides the setting."""
