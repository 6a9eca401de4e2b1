import itertools
import re

import pytest
from pydantic import BaseModel

from support.pipelines import REFUSAL, WAIT, bare_agent, failure_of, pipeline, times_paid_for
from support.scripts import prose
from support.waiting import events_of
from warmfront import Debate, Step

HOUSE = prose(3_000, "House")
bull, bear = (bare_agent(name, instructions=HOUSE, role=f"Be {name}.") for name in ("bull", "bear"))


class Verdict(BaseModel):
    winner: str


def numbered():
    numbers = itertools.count()
    return lambda request: f"point-{next(numbers)}"


def points(text):
    return [int(number) for number in re.findall(r"point-(\d+)", text)]


def test_each_speaker_hears_all_that_came_before_and_the_judge_decides(client, sim):
    sim.queue("The facts.", *(f"point-{n}" for n in range(4)), '{"winner": "bear"}', "Sold.")
    judge = bare_agent("judge", instructions=HOUSE, output=Verdict)
    desk = pipeline(
        Step("facts", agent=bull, task="Study."),
        Debate("case", agents=[bull, bear], judge=judge, task="Argue {{facts}}", needs=["facts"]),
        Step("act", agent=bull, task="Follow {{case.winner}}.", needs=["case"]),
    )
    job = client.submit(desk)
    case = job.result(WAIT).outputs["case"]

    assert (case.data, len(case.items)) == (Verdict(winner="bear"), 5)
    for turn, call in enumerate(sim.calls[1:6]):
        assert points(call.request.text) == list(range(turn))
        assert call.request.text.count("Argue The facts.") == 1
    assert ["Be bull." in call.request.text for call in sim.calls[1:5]] == [True, False] * 2
    assert sim.calls[6].request.last_text == "Follow bear."
    assert times_paid_for(sim, 3_000) == 1
    waves = events_of(job, "wave.completed")
    assert sum(wave.data["usage"]["usd"] for wave in waves) == pytest.approx(sim.usd)


def test_without_a_judge_the_output_is_the_transcript(client, sim):
    sim.script = numbered()
    debate = Debate("case", agents=[bull, bear, bare_agent("owl")], rounds=2, task="Argue.")
    result = client.submit(pipeline(debate)).result(WAIT)

    assert points(result.text) == list(range(6))
    assert "owl, round 2:\npoint-5" in result.text


def test_a_failed_turn_is_taken_again_on_resume(client, sim):
    sim.queue("point-0", "point-1", REFUSAL, "point-2", "point-3")
    job = client.submit(pipeline(Debate("case", agents=[bull, bear], task="Argue.")))
    case = failure_of(job).result.outputs["case"]
    assert (case.text, [turn.text for turn in case.items]) == ("", ["point-0", "point-1", ""])

    assert points(job.resume().result(WAIT).text) == [0, 1, 2, 3]
    assert len(sim.calls) == 5
