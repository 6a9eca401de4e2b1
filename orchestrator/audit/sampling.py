"""Which logged steps an audit asks about, and what that should cost."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from warmfront.shared import plain_loop
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.records import session_log as log
from warmfront.shared.records.messages import text_of
from warmfront.shared.records.usage import Tokens
from warmfront.shared.store import Store
from warmfront.shared.text import estimate_tokens

REPAIRS = ("attachments", "lost_tools")
"""Without their edits, the provider would refuse the prompt."""
JUDGE_TOKENS = Tokens(uncached=3_000, output=300)
MARGIN = 1.2


@dataclass(frozen=True)
class EditedStep:
    session: str
    ref: int
    call: log.Call
    agent: Agent
    model: Model
    request: str
    """The user's latest message."""
    hidden_tokens: int

    @property
    def sent(self) -> Tokens:
        return self.call.tokens

    @property
    def whole_tokens(self) -> int:
        return self.sent.prompt + self.hidden_tokens

    @property
    def max_tokens(self) -> int:
        return min(self.agent.max_tokens, self.model.max_output)

    @property
    def fits(self) -> bool:
        return self.whole_tokens + self.max_tokens <= self.model.window


def kept_layers(agent: Agent) -> tuple[str, ...]:
    """A user's own layer may be there to remove what must not be sent."""
    return (*REPAIRS, *(layer.name for layer in agent.context.layers))


def edited_steps(store: Store, sessions: Sequence[str], catalogue: Catalogue) -> list[EditedStep]:
    """Each once. A fork holds its parent's steps, and to count them twice would overstate proof."""
    found: dict[tuple[int, float, str], EditedStep] = {}
    for session in sessions:
        for step in _edited_in(store, session, catalogue):
            found.setdefault((step.ref, step.call.at, step.call.message_id), step)
    return list(found.values())


def _edited_in(store: Store, session: str, catalogue: Catalogue) -> Iterator[EditedStep]:
    """Those whose prompt lacked more than thinking."""
    agent_in = cache(lambda blob: Agent.model_validate_json(store.blobs.get(blob)))
    agent, request, hidden, is_edited = None, "", 0, False
    for ref, event in store.sessions.log(session):
        match event:
            case log.Pinned():
                agent = agent_in(event.agent)
            case log.Asked():
                request = event.text
            case log.Edited() if agent and event.layer not in kept_layers(agent):
                hidden += event.freed_tokens
                is_edited |= not all(isinstance(edit, log.DropThinking) for edit in event.edits)
            case log.ToolEnded(whole=str(whole)) if agent:
                most = whole[: agent.context.inline_limit_chars]
                hidden += estimate_tokens(most) - estimate_tokens(text_of(event.blocks))
                is_edited |= agent.context.editing
            case log.Replied() if agent and is_edited and event.stop in ("end", "tool_use"):
                call, model = event.call, catalogue[event.call.model]
                yield EditedStep(session, ref, call, agent, model, request, max(0, hidden))


def sample(steps: Sequence[EditedStep], most: int, usd: float, seed: int) -> list[EditedStep]:
    """As many as the budget should cover, at random. Each session's are then put in order, so
    that every whole history reads the cache of the one before."""
    drawn = random.Random(seed).sample(steps, min(most, len(steps)))
    while drawn and needed_usd(drawn) > usd:
        drawn.pop()
    return _in_order(drawn)


def needed_usd(steps: Sequence[EditedStep]) -> float:
    """What the calls should cost, and room to reserve the worst case of the largest."""
    usd = 0.0
    for _, of_session in groupby(_in_order(steps), lambda step: step.session):
        warm = 0
        for step in of_session:
            model, whole, output = step.model, step.whole_tokens, step.sent.output
            usd += plain_loop.uncached_usd(model, step.sent.prompt, output)
            usd += sum(plain_loop.cached_usd(model, whole, read, output) for read in (warm, whole))
            usd, warm = usd + model.usd(JUDGE_TOKENS), whole
    worst = (plain_loop.cached_usd(s.model, s.whole_tokens, 0, s.max_tokens) for s in steps)
    return MARGIN * (usd + max(worst))


def _in_order(steps: Sequence[EditedStep]) -> list[EditedStep]:
    return sorted(steps, key=lambda step: (step.session, step.ref))
