"""Loops: rounds, feedback, and sessions that last."""

import json

import pytest
from pydantic import BaseModel

from support.pipelines import REFUSAL, WAIT, bare_agent, failure_of, pipeline, statuses
from support.scripts import prose
from support.waiting import events_of
from warmfront import Debate, InvalidRequest, Loop, Step


class Review(BaseModel):
    accepted: bool
    feedback: str


writer, critic = bare_agent("writer"), bare_agent("critic")
DRAFT = Step("draft", agent=writer, task="Write on {{source}}")
REVIEW = Step("review", agent=critic, task="Review {{draft}}", output=Review)
PUBLISH = Step("publish", function=lambda draft, polish: [draft, polish], needs=["polish"])


def polish(*steps, **fields):
    fields = {"until": {"review.accepted": True}, "max_rounds": 4, **fields}
    return Loop("polish", steps=steps or [DRAFT, REVIEW], **fields)


def accepts(version):
    def script(request):
        if request.last_text.startswith("Write"):
            return f"v{request.text.count('Write')}"
        seen = request.last_text.split()[-1]
        return json.dumps({"accepted": seen == version, "feedback": f"{seen} is dull"})

    return script


def drafts_of(sim):
    return [call for call in sim.calls if call.request.last_text.startswith("Write")]


def test_an_agent_hears_the_feedback_and_reads_its_past_from_the_cache(client, sim):
    sim.script, source = accepts("v3"), prose(3_000)
    job = client.submit(pipeline(polish(), PUBLISH), {"source": source})
    result = job.result(WAIT)

    loop = result.outputs["polish"]
    assert (loop.rounds, loop.ended_by, result.usage.calls) == (3, "until", 6)
    assert loop.data["review"] == Review(accepted=True, feedback="v3 is dull")
    assert result.data == ["v3", json.loads(loop.text)]
    first, second, third = drafts_of(sim)
    assert "dull" not in first.request.text
    assert [third.request.text.count(text) for text in (source, "v1 is", "v2 is")] == [1, 1, 1]
    assert min(second.cache_read, third.cache_read) > 3_000
    assert [event.data["round"] for event in events_of(job, "loop.round")] == [1, 2, 3]


def test_a_loop_says_when_it_ran_out_of_rounds(client, sim):
    sim.script = accepts("none")
    stuck = Step(
        "stuck", function=lambda: 1, needs=["draft"], when={"polish.ended_by": "max_rounds"}
    )
    result = client.submit(pipeline(polish(max_rounds=2), stuck), {"source": "s"}).result(WAIT)

    loop = result.outputs["polish"]
    assert (loop.rounds, loop.ended_by, result.outputs["draft"].text) == (2, "max_rounds", "v2")
    assert result.data == 1


def test_a_step_sees_later_steps_as_they_last_ran(client):
    loop = Loop(
        "grow",
        steps=[
            Step("check", function=lambda add=0: {"done": add >= 3}),
            Step("add", function=lambda add=0: add + 1, when={"check.done": False}),
        ],
        until=lambda check: check["done"],
    )
    result = client.submit(pipeline(loop)).result(WAIT)
    assert result.data == {"check": {"done": True}, "add": 3, "rounds": 4, "ended_by": "until"}


def test_a_resume_goes_on_in_the_round_that_failed(client, sim):
    script = accepts("v3")
    sim.script = lambda r: REFUSAL if r.last_text == "Review v2" else script(r)
    after = Step("after", function=lambda draft: draft, needs=["draft"])
    job = client.submit(pipeline(polish(), after, on_failure="continue"), {"source": "s"})
    error = failure_of(job)
    assert str(error) == "Step 'review' failed: The model refused to answer."
    assert list(statuses(error.result).values()) == ["succeeded", "failed", "failed", "skipped"]

    sim.script = script
    assert job.resume().result(WAIT).text == "v3"
    assert len(drafts_of(sim)) == 3


def test_a_skipped_loop_skips_its_steps_and_what_needs_them(client):
    desk = pipeline(polish(when={"source": "other"}), PUBLISH)
    assert set(statuses(client.submit(desk, {"source": "s"}).result(WAIT)).values()) == {"skipped"}


def test_each_round_is_approved_apart(client):
    loop = Loop("twice", steps=[Step("pay", function=lambda: 1, approval=True)], max_rounds=2)
    job, asked = client.submit(pipeline(loop)), set()
    while job.wait(WAIT) == "waiting":
        asked.add(job.approvals()[0].id)
        job.approve()
    assert (len(asked), job.result(WAIT).data["rounds"]) == (2, 2)


def test_each_item_of_a_map_keeps_its_session_and_hears_only_its_own_feedback(client, sim):
    sim.script = lambda request: request.last_text.split()[-1]
    loop = Loop(
        "polish",
        steps=[
            Step("draft", agent=writer, task="Write {{item}}", map_over="topics"),
            Step("review", function=lambda item: f"{item} is dull", map_over="draft"),
        ],
        max_rounds=2,
    )
    client.submit(pipeline(loop), {"topics": ["cats", "dogs"]}).result(WAIT)

    last = next(c.request.text for c in reversed(sim.calls) if "cats" in c.request.last_text)
    assert (last.count("Write cats"), "cats is dull" in last, "dogs" in last) == (2, True, False)


def test_a_debate_is_held_anew_in_each_round(client, sim):
    case = Debate("case", agents=[writer, critic], rounds=1, task="Argue.")
    result = client.submit(pipeline(Loop("again", steps=[case], max_rounds=2))).result(WAIT)
    assert (result.usage.calls, len(result.outputs["case"].items)) == (4, 2)


def test_sessions_are_not_kept_warm_once_their_loop_has_ended(clock, client, sim):
    sim.script = accepts("v1")
    wait = Step("wait", function=lambda: 1, needs=["polish"], approval=True)
    assert (
        client.submit(pipeline(polish(), wait), {"source": prose(20_000)}).wait(WAIT) == "waiting"
    )
    clock.advance(600)
    assert [call.kind for call in sim.calls] == ["reply", "reply"]


@pytest.mark.parametrize(
    ("loop", "said"),
    [
        (polish(until={"review.acepted": True}), "review has no field 'acepted'"),
        (polish(when={"review.accepted": False}), "Did you mean until"),
        (polish(needs=["publish"]), "cycle"),
        (polish(DRAFT, REVIEW, Step("rounds", function=lambda: 1)), "has a field of this name"),
        (polish(DRAFT, REVIEW, PUBLISH), "another step has this name"),
    ],
)
def test_a_loop_that_cannot_run_is_refused(client, loop, said):
    with pytest.raises(InvalidRequest, match=said):
        client.submit(pipeline(loop, PUBLISH), {"source": "s"})
