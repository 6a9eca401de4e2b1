"""Agents, scripts and checks that the tests of clients, pipelines and budgets share."""

import threading

import pytest

from support.scripts import agent
from support.waiting import wait_until
from warmfront import JobFailed, Pipeline
from warmfront.simulator import Reply

WAIT = 60
REFUSAL = Reply("", stop_reason="refusal")


def bare_agent(name="clerk", **fields):
    return agent(**{"name": name, "instructions": "", **fields})


def pipeline(*steps, **fields):
    return Pipeline(name="desk", steps=steps, **fields)


def echo(request):
    return request.last_text


def tasks_sent(sim):
    return [call.request.last_text for call in sim.calls if call.kind == "reply"]


def times_paid_for(sim, tokens):
    """How many calls paid in full, or more, for at least this many tokens."""
    return sum(call.prompt - call.cache_read >= tokens * 0.95 for call in sim.calls)


def failure_of(job, kind=JobFailed):
    with pytest.raises(kind) as raised:
        job.result(WAIT)
    return raised.value


def statuses(result):
    return {name: output.status for name, output in result.outputs.items()}


class Gate:
    """A script that holds the calls whose task has `word` until it is opened."""

    def __init__(self, word="", script=echo):
        self._word, self._script, self._opened = word, script, threading.Event()
        self.held = []

    def __call__(self, request):
        if self._word in request.last_text and not self._opened.is_set():
            self.held.append(request.last_text)
            self._opened.wait(WAIT)
        return self._script(request)

    def wait_for(self, count):
        wait_until(lambda: len(self.held) >= count)

    def open(self):
        self._opened.set()


class Failing:
    """A script that refuses the tasks that have one of `words`, until they are cleared."""

    def __init__(self, *words, script=echo):
        self.words, self._script = set(words), script

    def __call__(self, request):
        failing = any(word in request.text for word in self.words)
        return REFUSAL if failing else self._script(request)
