"""A step's time-out leaves out its sub-agents' waits for a batch, and still holds afterwards."""

import threading

import pytest

from support.bulk import HOUR, at_rest, pass_time
from support.scripts import agent, prose
from warmfront import DeadlineExceeded, Pipeline, Step, WaitTimeout
from warmfront.simulator import ToolCall

LIMIT = 3


@pytest.mark.parametrize("hangs", [False, True])
def test_a_sub_agent_s_batch_does_not_time_its_step_out(client, sim, clock, hangs):
    released = threading.Event()

    def look_up() -> str:
        """The record."""
        released.wait(30 * hangs)
        return "Found."

    def script(request):
        if request.tool_results:
            return "Done."
        if "delegate" in request.tools:
            return ToolCall("delegate", {"tasks": [{"agent": "clerk", "task": prose(1000)}]})
        return ToolCall("look_up")

    client.run(agent(), "ITEM-0").result(30)  # The first call loads the SDK, which is slow.
    sim.script, sim.batches.seconds = script, 600
    lead = agent(name="lead", delegates=[agent(name="clerk", tools=[look_up])])
    step = Step("lead", agent=lead, task=prose(1000), timeout_seconds=LIMIT)
    job = client.submit(Pipeline(name="desk", steps=[step]), {}, finish_within_seconds=12 * HOUR)
    while at_rest(client, job) and len(sim.batches.all) < 2:
        pass_time(client, clock, job, seconds=300)
    with pytest.raises(WaitTimeout):
        job.wait(LIMIT + 1)

    pass_time(client, clock, job)
    released.set()
    if hangs:
        with pytest.raises(DeadlineExceeded):
            job.result(30)
    else:
        assert job.result(30).text == "Done."
