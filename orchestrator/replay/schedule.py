"""When each transcript is played. They follow one another, so that they can share a prefix."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from warmfront.orchestrator.replay.transcript import Transcript, as_wait

PAUSE_SECONDS = 120.0
LONGEST_WAIT_SECONDS = 3 * 3600.0


class Scheduled(NamedTuple):
    transcript: Transcript
    pause_seconds: float
    """Since the one before ended."""


def schedule(transcripts: Sequence[Transcript], pause_seconds: float | None) -> list[Scheduled]:
    """With no pause given, those that all have dates keep their order and their gaps."""
    first, *rest = transcripts
    if pause_seconds is not None or not all(one.began_at for one in transcripts):
        pause = PAUSE_SECONDS if pause_seconds is None else as_wait(pause_seconds)
        return [Scheduled(first, 0), *(Scheduled(one, pause) for one in rest)]
    dated = sorted(((one.began_at or 0, one) for one in transcripts), key=lambda pair: pair[0])
    gaps = (
        Scheduled(one, as_wait(began - earlier - before.seconds))
        for (earlier, before), (began, one) in pairwise(dated)
    )
    return [Scheduled(dated[0][1], 0), *gaps]
