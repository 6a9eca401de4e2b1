"""One step of the loop: shape the prompt, call the model, commit its reply."""

from __future__ import annotations

import logging
from functools import partial

from warmfront.shared.errors import Failure
from warmfront.shared.log import Call, Edited, Rejected, Replied
from warmfront.shared.messages import Prefix
from warmfront.shared.policies import TTL_SECONDS
from warmfront.shared.store.connection import Op
from warmfront.workers import calls, warmup
from warmfront.workers.cache.breakpoints import Markers
from warmfront.workers.cache.diagnosis import Break, diagnose, fingerprint
from warmfront.workers.cache.prefixes import shared_prefixes, usage_key
from warmfront.workers.cache.retention import UNREAD_WRITES, ping_interval
from warmfront.workers.caching import CachePlan, markers_for, plan_cache
from warmfront.workers.context.repairs import without_any_thinking, without_excess_media
from warmfront.workers.deltas import Deltas
from warmfront.workers.explicit.calling import send_cached
from warmfront.workers.outcomes import Halt
from warmfront.workers.providers.base import Request, with_legal_calls
from warmfront.workers.rewriting import Rewriter, edit_reports
from warmfront.workers.work import Work

logger = logging.getLogger("warmfront")


def take_step(work: Work, overflows: int) -> None:
    """`overflows` counts the calls in a row that the provider found too long."""
    view, agent, model = work.view, work.agent, work.model
    last, now = view.last_call, work.runtime.clock()
    same_model = last is None or (last.model, last.provider) == (model.name, model.provider)
    if not same_model:
        repair(work, without_any_thinking(view, "model_changed"))
    repair(work, without_excess_media(view, agent.context, model.media))
    plan = plan_cache(work, now)
    rewriter = Rewriter(work, now, warm=plan.warm, ttl=plan.ttls.own, overflows=overflows)
    rewriter.rewrite_if_due()
    if overflows and not rewriter.edits:
        work.journal.commit([Rejected()])
        why = "nothing more can be cut" if agent.context.editing else "editing is off"
        raise Halt(Failure("context", f"The prompt is too long for {model.name}, and {why}."))

    markers = markers_for(work, plan)
    previous = last.message_id if last and last.provider == model.provider else None
    request = work.request(
        view.entries, work.max_tokens, markers=markers, previous_message_id=previous or None
    )
    caches = bool(markers) if model.markers else agent.cache.enabled
    shared = _shared_lifetimes(work, markers) if caches else {}
    metrics, deltas = rewriter.metrics(), Deltas(work)
    gated = [name for name in shared if name != work.run.share]
    ceiling = view.ceiling if same_model else view.full_ceiling

    def send(request: Request) -> calls.Answer:
        announce = partial(warmup.announce, work, shared, now)
        return calls.call(work, request, "step", ceiling, on_began=announce, on_text=deltas.add)

    with warmup.turn_to_call(work, gated if agent.cache.warm_up and not plan.warm else ()):
        answer = send_cached(work, request, ceiling, send, warm=plan.warm)

    completion, tokens = answer.completion, answer.completion.tokens
    call = Call(
        at=answer.at,
        model=model.name,
        provider=model.provider,
        tokens=tokens,
        cached_tokens=tokens.read + tokens.written,
        ttl=plan.ttls.own,
        fingerprint=fingerprint(view, agent, markers),
        message_id=completion.message_id,
    )
    details = {"refusal": completion.detail} if completion.detail else {}
    found = _diagnose(work, call, markers, plan, completion.miss_reason)
    blocks = with_legal_calls(completion.blocks, view.entries)
    work.journal.commit(
        [Replied(() if completion.stop == "refused" else blocks, completion.stop, call)],
        before=deltas.rest(),
        after=[
            answer.settlement(cold=not plan.warm, context=metrics, **details),
            *_cache_records(work, call, shared),
            *(_break_report(work, found) if found else ()),
        ],
    )
    work.control.reservations.discard(answer.reservation.id)
    if found and model.markers and view.unread_writes == UNREAD_WRITES:
        logger.warning(
            "Cache writes go unread (%s), so they pause: %s", found.cause, work.run.label
        )
        part = f"{found.cause}: {found.detail}"
        work.journal.report(work.journal.event("cache.unstable", part=part))


def repair(work: Work, edits: list[Edited]) -> bool:
    if edits:
        work.journal.commit(edits, edit_reports(work, edits))
    return bool(edits)


def _shared_lifetimes(work: Work, markers: Markers) -> dict[str, float]:
    """The prefixes that this call leaves warm for other sessions, shortest first."""
    prefixes = shared_prefixes(work.view, work.agent, work.model)
    seconds = TTL_SECONDS[min(markers.places.values(), default="5m")]
    lifetimes = dict.fromkeys([*prefixes, *filter(None, [work.run.share])], seconds)
    if prefixes and markers.prefix:
        lifetimes[prefixes[0]] = TTL_SECONDS[markers.prefix]
    return lifetimes


def _cache_records(work: Work, call: Call, shared: dict[str, float]) -> list[Op]:
    warmth, run, tokens = work.store.warmth, work.run, call.tokens
    assert work.view.pinned
    used = usage_key(work.model, work.view.pinned.base)
    due = call.at + ping_interval(call.ttl) if call.cached_tokens and work.model.markers else None
    return [
        warmth.mark_warm(shared, call.at),
        warmth.record_call(
            run.agent_name, used, call.at, read=tokens.read > 0, wrote=tokens.written > 0
        ),
        warmth.set_timer(run.session, work.runtime.queue, call.at + TTL_SECONDS[call.ttl], due),
    ]


def _diagnose(
    work: Work, call: Call, markers: Markers, plan: CachePlan, reported: str | None
) -> Break | None:
    def load_prefix(ref: str) -> Prefix:
        return work.runtime.library.head(ref).prefix

    return diagnose(work.view, call, work.model, markers, plan.warm_until, reported, load_prefix)


def _break_report(work: Work, found: Break) -> list[Op]:
    event, run = work.journal.event("cache.break", **found._asdict()), work.run
    return [
        work.store.events.publish(run.job, [event], run.session),
        work.store.warmth.record_break(run.job, event),
    ]
