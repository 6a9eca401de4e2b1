"""Edits that no price decides, since the provider would refuse the prompt without them."""

from __future__ import annotations

from collections.abc import Collection

from msgspec import structs

from warmfront.shared.catalogue.models import MediaLimits
from warmfront.shared.definitions.policies import ContextPolicy
from warmfront.shared.records.messages import Media, Text, ToolReference, portable
from warmfront.shared.records.session_log import DropThinking, Edited, Replace
from warmfront.workers.context.draft import BINDING, Draft
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.placeholders import without_media
from warmfront.workers.context.scene import Scene
from warmfront.workers.context.server_results import loose_ends, without_citations
from warmfront.workers.context.view import View

MEDIA_KEPT = 0.6


def without_any_thinking(view: View, reason: str) -> list[Edited]:
    """For when the model or the prefix changes, which no thinking survives."""
    ids = tuple(entry.id for entry in view.entries if entry.has_thinking)
    return [Edited(BINDING, reason, (DropThinking(ids),))] if ids else []


def without_lost_tools(view: View, tools: Collection[str]) -> list[Edited]:
    """For a new prefix, which may lack a tool that the session had discovered."""
    edits = []
    for entry in view.entries:
        kept = tuple(b for b in entry.blocks if not isinstance(b, ToolReference) or b.name in tools)
        if len(kept) < len(entry.blocks):
            edits.append(Replace(entry.id, kept or (Text("[Tools that are now gone.]"),)))
    return [Edited("lost_tools", "prefix_changed", tuple(edits))] if edits else []


def without_refused_media(view: View, policy: ContextPolicy) -> list[Edited]:
    """The provider does not say which it refused, so those that it has never taken go first.

    The current request keeps its own: to answer without them would be to answer wrongly.
    """
    holders = [entry for entry in view.entries if entry.has_media]
    suspects = [entry for entry in holders if entry.id > view.fence_id] or holders
    edits = [
        Replace(entry.id, without_media(entry, "The provider refused this attachment"))
        for entry in suspects
        if not view.is_request(entry)
    ]
    return _as_events(view, policy, edits, "rejected")


def without_excess_media(view: View, policy: ContextPolicy, limits: MediaLimits) -> list[Edited]:
    """The oldest go first, and enough of them that the next few calls need no edit."""
    holders = [entry for entry in view.entries if entry.has_media]

    def fit(entries: list[Entry], share: float) -> bool:
        media = [block for entry in entries for block in entry.blocks if isinstance(block, Media)]
        has_large = any(one.pixels > limits.pixels_of_many for one in media)
        size = sum(min(m.size, limits.image_bytes) if m.pixels else m.size for m in media)
        count = limits.many if has_large else limits.count
        return len(media) <= count * share and size <= limits.total_bytes * share

    if fit(holders, 1):
        return []
    edits = []
    for entry in [e for e in holders if e.id < view.fence_id and not view.is_request(e)]:
        if fit(holders, MEDIA_KEPT):
            break
        holders.remove(entry)
        edits.append(Replace(entry.id, without_media(entry)))
    return _as_events(view, policy, edits, "limit")


def without_native(view: View, policy: ContextPolicy) -> list[Edited]:
    """For when the provider refuses its own blocks. What they say in the clear stays."""
    edits = [Replace(e.id, portable(e.blocks)) for e in view.entries if e.has_native]
    return _as_events(view, policy, edits, "rejected", "server_results")


def without_loose_ends(view: View, policy: ContextPolicy, *, can_go_on: bool) -> list[Edited]:
    """Server calls, results and citations that an edit or an interruption has parted."""
    if not any(entry.has_native for entry in view.entries):
        return []
    loose, edits = loose_ends(view.entries, can_go_on=can_go_on), list[Replace]()
    for position, entry in enumerate(view.entries):
        follows_change = edits or (view.edited_since_call and position >= view.intact)
        if entry in loose:
            edits.append(Replace(entry.id, portable(entry.blocks)))
        elif follows_change and (blocks := entry.has_native and without_citations(entry)):
            edits.append(Replace(entry.id, blocks))
    return _as_events(view, policy, edits, "parted", "server_results") if edits else []


def _as_events(
    view: View, policy: ContextPolicy, edits: list[Replace], why: str, layer: str = "attachments"
) -> list[Edited]:
    draft = Draft(Scene(view.entries, frozenset(), policy, view), 0)
    steps = draft.with_edits(layer, edits).unbound().steps
    return [structs.replace(step, reason=why) for step in steps]
