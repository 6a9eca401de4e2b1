"""A wave is a Celery chord, whose callback starts the next. The store's sweep only repairs."""

from datetime import datetime
from itertools import pairwise

import pytest
from celery import signals

from support.pipelines import REFUSAL, WAIT, bare_agent, pipeline
from support.scripts import prose
from warmfront import Step
from warmfront.shared.celery.dispatcher import ADVANCE, RUN, Dispatcher
from warmfront.shared.store.workers import Workers

READER = bare_agent(instructions=prose(3_000))
FIRST = [Step(f"read{n}", agent=READER, task=f"Read {n}.") for n in range(3)]
LAST = Step("sum", agent=READER, task="Sum up.", needs=[step.name for step in FIRST])


@pytest.fixture
def received():
    """Each task's request, as a Celery worker takes it from the broker."""
    requests = []

    def note(request, **_):
        requests.append(request)

    signals.task_received.connect(note)
    yield requests
    signals.task_received.disconnect(note)


def test_the_chords_callback_advances_each_wave(cluster, received, monkeypatch):
    monkeypatch.setattr(Workers, "sweep", lambda self, queue: [])
    plain, send = [], Dispatcher.send
    monkeypatch.setattr(Dispatcher, "send", lambda self, due: plain.extend(due) or send(self, due))
    cluster.start_inner_worker()

    job = cluster.client().submit(pipeline(*FIRST, LAST, stagger_seconds=0.3))
    assert job.result(WAIT).status == "succeeded"

    assert [request.name for request in received] == [RUN, RUN, RUN, ADVANCE, RUN, ADVANCE]
    assert not plain
    runs = [request for request in received if request.name == RUN]
    assert [request.chord["task"] for request in runs] == [ADVANCE] * 4
    assert len({request.group for request in runs[:3]}) == 1 and runs[3].group != runs[0].group
    sent = datetime.fromtimestamp(runs[0].message.headers["queued_ms"] / 1000).astimezone()
    gaps = [(b - a).total_seconds() for a, b in pairwise([sent, runs[1].eta, runs[2].eta])]
    assert runs[0].eta is None and all(gap >= 0.29 for gap in gaps)


def test_a_run_that_fails_its_task_does_not_break_the_chord(cluster, sim, received, monkeypatch):
    monkeypatch.setattr(Workers, "sweep", lambda self, queue: [])
    sim.script = lambda request: REFUSAL if "Read 1." in request.last_text else "Read."
    cluster.start_inner_worker()

    assert cluster.client().submit(pipeline(*FIRST)).wait(WAIT) == "failed"
    assert [request.name for request in received] == [RUN, RUN, RUN, ADVANCE]


def test_the_sweep_advances_a_wave_whose_callback_is_lost(cluster, received, monkeypatch):
    backend = cluster.start_inner_worker().backend.app.backend
    monkeypatch.setattr(type(backend), "on_chord_part_return", lambda *_, **__: None)
    assert cluster.client().submit(pipeline(FIRST[0])).result(WAIT).status == "succeeded"
    assert [request.name for request in received] == [RUN, ADVANCE]
