"""Jobs with due times, on a clock that moves only while they have nothing to do."""

import re
from collections import Counter

import pytest

from support.scripts import agent, prose
from support.waiting import wait_until
from warmfront import Pipeline, Step

HOUR = 3600
FLASH = "gemini-3.8-flash"
_ITEM = re.compile(r"ITEM-\d+")
# In one read, since a run that parks opens the next.
_OPEN_STATES = """
local states = redis.call('SMEMBERS', 'wf:open:' .. ARGV[1])
for n, run in ipairs(states) do states[n] = redis.call('HGET', 'wf:run:' .. run, 'state') end
return states
"""


def name_in(request):
    return _ITEM.search(request.text)[0]


def documents(count, tokens=1000):
    return {"items": [f"ITEM-{n} {prose(tokens, 'text')}" for n in range(count)]}


def mapping(*later, step=None, pipeline=None, **fields):
    each = Step("each", agent=agent(**fields), map_over="items", task="{{item}}", **step or {})
    return Pipeline(name="nightly", steps=[each, *later], **pipeline or {})


def at_rest(client, *jobs):
    """Waits until each job has ended or can only wait. Returns whether any goes on."""

    def rests(job):
        states = set(client.store.db.command("EVAL", _OPEN_STATES, 0, job.id))
        return job.info().ended_at or (states and states <= {b"waiting", b"sleeping", b"queued"})

    wait_until(lambda: all(map(rests, jobs)), every=0.005)
    return not all(job.info().ended_at for job in jobs)


def pass_time(client, clock, *jobs, seconds=200 * HOUR, tick=300):
    """Until the jobs have ended, or for so long. Returns the seconds that passed."""
    began = clock.now
    while at_rest(client, *jobs) and clock.now < began + seconds:
        clock.now += tick
        client.run_due()
    return clock.now - began


def tiers_of(sim):
    return Counter(call.tier for call in sim.calls if call.kind == "reply")


def assert_exact(client, sim, job, count, calls_each=1):
    """Each item has its own answer and was paid for once, and the ledger is the bill."""
    names = [f"ITEM-{n}" for n in range(count)]
    assert [item.text for item in job.result(30).outputs["each"].items] == names
    assert client.usage().usd == pytest.approx(sim.usd, abs=1e-6)
    paid = Counter(name_in(call.request) for call in sim.calls if call.kind == "reply")
    assert paid == dict.fromkeys(names, calls_each)
    assert not sim.rejections
