"""The definition of a pipeline. `orchestrator.graph` checks how its steps fit together."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    PydanticUserError,
    model_validator,
)

from warmfront.shared import limits
from warmfront.shared.definitions.agent import Agent, OutputType, schema_of
from warmfront.shared.definitions.base import Definition, Many, Name, Prose, Seconds
from warmfront.shared.definitions.budget import Budget, StatedBudget
from warmfront.shared.definitions.cheaper_model import require_comparable
from warmfront.shared.definitions.functions import Condition, Function, StepFunction, annotations_of
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.json_schema.validation import checked_schema

Barrier = Literal["all", "majority", "best-effort", "always"]
StepKindName = Literal["agent", "function", "map", "debate", "loop"]
StepName = Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")]
Rule = Mapping[str, Any] | Callable[..., Any]
AGREEMENT = 0.98
LOOP_FIELDS = ("rounds", "ended_by")
"""A loop's output has these, beside the output of each of its steps."""


class Node(Definition):
    name: StepName
    needs: Annotated[Many[str], AfterValidator(lambda needs: tuple(dict.fromkeys(needs)))] = ()
    barrier: Barrier = "all"
    """How many of `needs` must succeed for this step to run."""
    when: Condition | None = None
    """Unless it holds, the step is skipped. One that names `item` skips items of a map."""

    def __init__(self, name: str | None = None, /, **fields: Any) -> None:
        super().__init__(**(fields if name is None else dict(name=name, **fields)))

    @property
    def always_runs(self) -> bool:
        """Whether it runs even though the job has failed. Nobody is asked anything by then."""
        return self.barrier == "always" and isinstance(self, BaseStep) and not self.approval

    @property
    def functions(self) -> dict[str, Function]:
        """By field."""
        return {name: value for name, value in self if isinstance(value, Function)}


class BaseStep(Node):
    task: Prose
    """A template: `{{input}}`, `{{step}}` and `{{step.field}}` are filled in, once."""
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    timeout_seconds: Seconds | None = None
    """For each attempt of each run."""
    approval: bool = False
    """Whether the step waits for a person before it starts."""


class Step(BaseStep):
    """An agent's task or a function's call: once or, with `map_over`, for each item of a list."""

    agent: Agent | None = None
    task: Prose = ""
    function: StepFunction | None = None
    """Its parameters name inputs, earlier steps, `item`, `index` or `failures`."""
    idempotent: bool = False
    """Whether a call of the function that a crash interrupted may run again."""
    output: OutputType | None = None
    """Overrides the agent's, or the type that the function is annotated to return."""
    map_over: Annotated[str, Field(pattern=r"\w")] | None = None
    """An input or earlier step, or a field of one. The task sees `{{item}}` and `{{index}}`."""
    concurrency: Annotated[int, Field(gt=0, le=1000)] = 16
    max_failed_items: NonNegativeInt = 0
    """How many items of a map may fail while the step still succeeds."""
    cheaper_model: Name | None = None
    """It takes over a map's items once a sample proves that it agrees with the agent's model."""
    agreement: Annotated[float, Field(ge=0.5, lt=1)] = AGREEMENT
    agree_on: Many[Name] = ()
    """The fields that must be equal, such as `label` or `customer.id`. By default, all."""

    if TYPE_CHECKING:  # Type checkers would otherwise insist on name=.

        def __init__(
            self,
            name: str,
            *,
            agent: Agent | None = ...,
            task: str = ...,
            function: Callable[..., Any] | None = ...,
            idempotent: bool = ...,
            needs: Sequence[str] = ...,
            barrier: Barrier = ...,
            when: Rule | None = ...,
            retries: int = ...,
            timeout_seconds: float | None = ...,
            approval: bool = ...,
            output: OutputType | None = ...,
            map_over: str | None = ...,
            concurrency: int = ...,
            max_failed_items: int = ...,
            cheaper_model: str | None = ...,
            agreement: float = ...,
            agree_on: Sequence[str] = ...,
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _with_the_functions_own(cls, fields: Any) -> Any:
        """A tool keeps its safeguards, and a return annotation is the type of the output."""
        if not (isinstance(fields, dict) and callable(function := fields.get("function"))):
            return fields
        own: dict[str, Any] = {}
        if isinstance(function, Tool):
            own = {"idempotent": function.idempotent, "timeout_seconds": function.timeout_seconds}
            fields = {**fields, "approval": fields.get("approval") or bool(function.approval)}
        written = function.function if isinstance(function, Tool | Function) else function
        returned = annotations_of(written).get("return") if written else None
        if get_origin(returned) in (Iterator, Iterable, Generator):
            returned = GenericAlias(list, get_args(returned)[:1])
        if _says_something(returned):
            own["output"] = returned
        return {**own, **fields}

    @model_validator(mode="after")
    def _has_one_worker(self) -> Self:
        if (self.agent is None) == (self.function is None):
            raise ValueError("a step has either an agent or a function")
        if self.function and self.task:
            raise ValueError("a function step has no task: its parameters name what it is given")
        if self.agent and "task" not in self.model_fields_set:
            raise ValueError("a step with an agent needs 'task'")
        if self.agent and self.idempotent:
            raise ValueError("idempotent is for a function; an agent's tools each say it")
        return self

    @model_validator(mode="after")
    def _can_be_compared(self) -> Self:
        if self.cheaper_model is None:
            if self.agree_on or self.agreement != AGREEMENT:
                raise ValueError("agreement and agree_on need cheaper_model")
        elif not (self.agent and self.map_over):
            raise ValueError("cheaper_model is for a map with an agent")
        else:
            require_comparable(self.cast[0], self.cheaper_model, self.agree_on)
        return self

    @property
    def cast(self) -> list[Agent]:
        if self.agent is None:
            return []
        return [self.agent if self.output is None else self.agent.replace(output=self.output)]

    @property
    def kind(self) -> StepKindName:
        return "map" if self.map_over else "function" if self.function else "agent"

    @property
    def map_source(self) -> str | None:
        return self.map_over.strip("{} ") if self.map_over else None

    @property
    def output_type(self) -> OutputType | None:
        return self.agent.output if self.agent and self.output is None else self.output

    def with_agents(self, change: Callable[[Agent], Agent]) -> Step:
        return self.model_copy(update={"agent": self.agent and change(self.agent)})


def _says_something(annotation: Any) -> bool:
    """Whether Pydantic reads it from JSON, and it rules any value out."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return True  # It may still be waiting for a name that it refers to.
    try:
        return annotation is not None and bool(checked_schema(schema_of(annotation)))
    except (PydanticUserError, TypeError, AttributeError, ValueError):
        return False


class Debate(BaseStep):
    """Agents answer one another in turn. The output is the judge's verdict, or the transcript."""

    agents: Annotated[Many[Agent], Field(min_length=2, max_length=20)]
    rounds: Annotated[int, Field(gt=0, le=20)] = 2
    judge: Agent | None = None
    kind: ClassVar[StepKindName] = "debate"
    map_source: ClassVar[None] = None
    function: ClassVar[None] = None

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
            when: Rule | None = ...,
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


WorkStep = Step | Debate
"""A step that has runs of its own."""


class Loop(Node):
    """Repeats its steps until a condition holds. Each agent keeps its session throughout."""

    steps: Annotated[Many[WorkStep], Field(min_length=1)]
    until: Condition | None = None
    """Looked at after each round."""
    max_rounds: Annotated[int, Field(gt=0, le=limits.LOOP_ROUNDS)] = 5
    kind: ClassVar[StepKindName] = "loop"
    task: ClassVar[str] = ""
    map_source: ClassVar[None] = None
    function: ClassVar[None] = None
    output_type: ClassVar[None] = None
    cast: ClassVar[Sequence[Agent]] = ()

    if TYPE_CHECKING:

        def __init__(
            self,
            name: str,
            *,
            steps: Sequence[WorkStep],
            until: Rule | None = ...,
            max_rounds: int = ...,
            needs: Sequence[str] = ...,
            barrier: Barrier = ...,
            when: Rule | None = ...,
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _is_flat(cls, fields: Any) -> Any:
        steps = fields.get("steps") if isinstance(fields, dict) else None
        if isinstance(steps, list | tuple) and any(isinstance(step, Loop) for step in steps):
            raise ValueError("a loop cannot hold another loop")
        return fields

    @model_validator(mode="after")
    def _has_one_model_for_each_step(self) -> Self:
        if any(isinstance(step, Step) and step.cheaper_model for step in self.steps):
            raise ValueError("a step in a loop keeps its sessions, so it cannot have cheaper_model")
        return self


AnyStep = Step | Debate | Loop


class Pipeline(Definition):
    """Steps that run in waves. A wave is all the steps whose needs have ended."""

    name: Name
    steps: Annotated[Many[AnyStep], Field(min_length=1, max_length=limits.PIPELINE_STEPS)]
    brief: Prose = ""
    """Shown to every step, ahead of its task. A template over the inputs."""
    budget: StatedBudget = Field(default_factory=Budget.unlimited)
    on_failure: Literal["fail-fast", "continue"] = "fail-fast"
    timeout_seconds: Seconds | None = None
    stagger_seconds: Annotated[float, Field(ge=0, le=60)] | None = None
    """A fixed interval between steps that share a cold prefix. Overrides the setting."""

    @property
    def all_steps(self) -> list[AnyStep]:
        """With the steps of each loop, just before the loop itself."""
        return [one for step in self.steps for one in (*getattr(step, "steps", ()), step)]

    def with_steps(self, change: Callable[[AnyStep], AnyStep]) -> Pipeline:
        """`change` gets each of `all_steps`."""

        def changed(step: AnyStep) -> AnyStep:
            if isinstance(step, Loop):
                step = step.model_copy(update={"steps": tuple(map(change, step.steps))})
            return change(step)

        return self.model_copy(update={"steps": tuple(map(changed, self.steps))})
