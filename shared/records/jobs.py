"""Jobs, steps and runs as they are stored. Part of the stored format.

A run is one agent answering one message in one session. A job is one run, or a pipeline of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, field

from warmfront.shared.definitions.budget import Scope
from warmfront.shared.definitions.pacing import Priority
from warmfront.shared.definitions.pipeline import StepKindName
from warmfront.shared.definitions.tools import Trust
from warmfront.shared.errors import Failure
from warmfront.shared.records.batches import Due, Schedule
from warmfront.shared.records.cascade import Cascade
from warmfront.shared.records.messages import Citation, Media
from warmfront.shared.records.probes import Probe
from warmfront.shared.records.usage import Usage

JOB_ID_CHARS = 20
"""Hexadecimal. A run's id is `JOB.STEP.NUMBER`, and a child's adds a part to its parent's."""

JobKind = Literal["task", "turn", "pipeline"]
JobStatus = Literal["running", "waiting", "succeeded", "failed", "cancelled"]
"""`waiting` is a running job with an approval pending."""
StepStatus = Literal["pending", "waiting", "running", "succeeded", "failed", "skipped"]
FollowUp = Literal["nothing", "person", "turn", "prefix"]
"""What follows a run: a person may answer, the job gives the session another turn, or a later
step uses the same prefix."""


class Record(Struct, frozen=True, omit_defaults=True, kw_only=True):
    pass


class Ask(Record, frozen=True, kw_only=True):
    """A user message, with the changing context that goes into its preamble."""

    text: str
    shared: tuple[str, ...] = ()
    """Blobs that open the message, from most shared to least."""
    documents: tuple[tuple[Media, ...], ...] = ()
    """Those that follow each of the blobs. Empty if none has any."""
    cuts: tuple[int, ...] = ()
    """How many of them other runs have in common with this one."""
    readers: tuple[int, ...] = ()
    """How many runs of its wave have its system prompt, and then the same up to each cut."""
    role: str = ""
    media: tuple[Media, ...] = ()
    metadata: str = ""
    """JSON."""
    channel: str | None = None
    retrieved: tuple[str, ...] = ()
    skills: dict[str, str] = {}
    trust: Trust | None = None
    screened: tuple[str, ...] = ()
    """The message hooks that it has passed."""
    version: int = 0
    """As in `StepState`."""
    blocked: Failure | None = None
    """Set, in place of its content, if a hook stopped it."""


class Setup(Record, frozen=True, kw_only=True):
    """What is pinned when the session starts."""

    common_chars: int | None = None
    """How much of the agent's system text is shared. Unset, all but its role."""
    role_in_message: bool = False
    """Whether the first message holds the rest of it, after the input that runs share."""
    mixed_outputs: bool = False
    """Whether it shares its prefix with agents whose results have another type, or none."""
    appended: str = ""
    allowed_tools: tuple[str, ...] | None = None
    repin: bool = False
    probe: Probe | None = None
    """The run asks about another session's step, and has no prompt of its own."""


class RunSpec(Record, frozen=True, kw_only=True):
    id: str
    job: str
    step: str
    session: str
    agent: str
    """The blob that holds the agent."""
    agent_name: str
    code: tuple[str, ...]
    """Which of the job's agents this is, then the delegates down to it."""
    ask: Ask
    setup: Setup = Setup()
    item: int | None = None
    round: int = 0
    """In a loop, from 1."""
    cheaper_model: str = ""
    """It answers in place of the agent's."""
    is_check: bool = False
    """Whether a cheaper model answers the same item."""
    function: str = ""
    """For a function step, which has no agent: the blob of its call. `ask` holds a map's item."""
    follow_up: FollowUp = field(default="nothing", name="sequel")
    share: str = ""
    """Names the prefix that it has in common with other runs, for the wave planner."""
    retries: int = 0
    timeout_seconds: float | None = None
    parent: str = ""
    inherited: tuple[Scope, ...] = ()
    """The scopes of the runs that delegated to it."""
    schedule: Schedule | None = None
    """In a pipeline with a due time."""

    @property
    def label(self) -> str:
        """What Flower and the logs show."""
        return f"job={self.job} step={self.step} agent={self.agent_name}"

    @property
    def is_chat(self) -> bool:
        return self.follow_up == "person"

    @property
    def owner(self) -> str:
        """Whose deletion releases this run's blobs."""
        return f"session:{self.session}" if self.is_chat else f"job:{self.job}"


class Outcome(Record, frozen=True, kw_only=True):
    text: str = ""
    json: str | None = None
    """The validated answer of an agent with a typed result, or what a function returned."""
    failure: Failure | None = None
    skipped: bool = False
    """Whether a condition left this item out."""
    returned: bool = False
    """Whether it is a function's. `text` is then only the start, and `json` may hold documents."""
    model: str = ""
    """The one that answered."""
    is_cheaper: bool = False
    """Whether it was adopted from the run of a step's cheaper model."""
    citations: tuple[Citation, ...] = ()


class JobSpec(Record, frozen=True, kw_only=True):
    id: str
    kind: JobKind
    name: str
    scopes: tuple[Scope, ...] = ()
    labels: dict[str, str] = {}
    tenant: str | None = None
    session: str | None = None
    pipeline: str = ""
    inputs: str = ""
    deps: str = ""
    """Blobs, like `pipeline`."""
    priority: Priority = "normal"
    stagger_seconds: float | None = None
    timeout_seconds: float | None = None
    due: Due | None = None
    settings: dict[str, str] = {}
    """The agents' settings that a resume changed, as JSON, by `RunSpec.code` joined with "/"."""


class StepState(Record, frozen=True, kw_only=True):
    index: int
    status: StepStatus = "pending"
    kind: StepKindName = "agent"
    runs: int = 0
    first: int = 0
    """The number of its first run. Those below are of a loop's earlier rounds."""
    succeeded: int = 0
    wave: int | None = None
    failure: Failure | None = None
    transcript: str = ""
    """The output of a debate without a judge."""
    tolerated: int = 0
    """How many of its runs need not succeed."""
    approval: str = ""
    """The approval that it waits for, or was refused."""
    reported: Usage | None = None
    """Its spending that earlier waves have reported."""
    round: int = 0
    """Of a loop, and of each of its steps."""
    ended_by: Literal["until", "max_rounds"] | None = None
    previous: StepState | None = None
    """In a loop, its state in the last round in which it ran."""
    basis: tuple[str, ...] = ()
    """Digests of how its needs, and a map's source, had ended when it began."""
    is_kept: bool = False
    """Whether it has succeeded, and a resume has yet to see if its basis still holds."""
    version: int = 0
    """How many times a resume has begun it afresh, because its needs ended differently."""
    cascade: Cascade | None = None
    first_wave: int | None = None
    failures_seen: tuple[str, ...] = ()
    """The steps that its function or its condition was last given in `failures`."""
    item_keys: str = ""
    """Of a map: the blob with a digest of each run's item, from `first` on."""
    made: int = 0
    """How many those are. A resume may have taken some of their items off the list."""
    offsets: tuple[int, ...] = ()
    """Each item's run, counted from `first`, once a resume has moved or removed items."""

    @property
    def all_runs(self) -> int:
        """With those of a loop's earlier rounds, and of items that have left the list."""
        return self.first + max(self.runs, self.made)

    def number(self, place: int) -> int:
        """Of the run of an item, or of a turn."""
        return self.first + (self.offsets[place] if self.offsets else place)

    def run_ids(self, job: str) -> Iterator[str]:
        return (run_id(job, self.index, self.number(place)) for place in range(self.runs))


class Frontier(Record, frozen=True, kw_only=True):
    """Where a pipeline stands, so that a wave's callback need not read every step."""

    wave: int = 0
    steps: tuple[str, ...] = ()
    """Those that are running or waiting."""
    breaks: int = 0
    """How many cache breaks have been reported."""
    completed: int = 0
    """The last wave whose end has been reported."""


class Approval(Record, frozen=True, kw_only=True):
    """A tool call, or a step, that waits for a person."""

    id: str
    job: str
    step: str
    run: str = ""
    tool: str | None = None
    arguments: dict[str, Any] = {}
    task: str = ""
    input_schema: dict[str, Any] = {}
    """What changed arguments must fit."""


class Decision(Record, frozen=True, kw_only=True):
    approved: bool
    note: str = ""
    by: str = ""
    arguments: dict[str, Any] | None = None
    """What the tool runs with: those that the person saw, with their changes."""
    changed: dict[str, Any] = {}


def run_id(job: str, step_index: int, number: int) -> str:
    return f"{lane_id(job, step_index)}.{number}"


def cheaper_run(run: str) -> str:
    """The id of the cheaper model's run of the same item. It also serves for the end of an id."""
    return f"{run}.cheaper"


def lane_id(job: str, step_index: int) -> str:
    return f"{job}.{step_index}"
