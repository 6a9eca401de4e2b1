from concurrent.futures import ThreadPoolExecutor

import pytest

from support.pipelines import WAIT, Gate, bare_agent, echo, tasks_sent
from warmfront import InvalidRequest, SessionClosed, tool
from warmfront.simulator import ToolCall

clerk = bare_agent()


def test_messages_sent_together_run_in_order_and_see_the_earlier_ones(client, sim):
    sim.script = gate = Gate(script=lambda request: f"{request.step}: {request.last_text}")
    chat = client.session(clerk)
    jobs = [chat.send(f"message {n}") for n in range(8)]
    jobs.pop(3).cancel()
    gate.open()

    expected = [f"{step}: message {n}" for step, n in enumerate([0, 1, 2, 4, 5, 6, 7])]
    assert [job.result(WAIT).text for job in jobs] == expected
    assert chat.usage().usd == pytest.approx(sim.usd)


def test_messages_from_many_threads_never_interleave(client, sim):
    sim.script = echo
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda n: client.session(clerk, "one").send(f"m{n}"), range(16)))

    assert [job.result(WAIT).text for job in jobs] == [f"m{n}" for n in range(16)]
    chat = client.session(id="one")
    texts = [message.text for message in chat.history()]
    assert texts[::2] == texts[1::2] == tasks_sent(sim)
    assert sorted(chat.job_ids()) == sorted(job.id for job in jobs)


def test_a_closed_session_keeps_its_history_until_it_is_deleted(client):
    chat = client.session(clerk, id="ticket-7")
    chat.send("Hello.").result(WAIT)
    chat.close()
    with pytest.raises(SessionClosed, match="ticket-7"):
        chat.send("More.")
    assert [message.role for message in chat.history()] == ["user", "assistant"]

    chat.delete()
    assert (chat.exists(), chat.history(), client.jobs()) == (False, [], [])


def test_two_clients_share_a_session_and_it_survives_them(open_client, sim):
    sim.script = lambda request: str(request.step)
    first, second = open_client(), open_client()
    jobs = [client.session(clerk, "shared").send("Next.") for client in (first, second, first)]
    assert [job.result(WAIT).text for job in jobs] == ["0", "1", "2"]
    first.close()
    second.close()

    assert open_client().session(clerk, "shared").send("Next.").result(WAIT).text == "3"


@pytest.mark.parametrize("comes_back_with", ["the job", "a message"])
def test_an_approval_outlives_the_script_that_asked_for_it(open_client, sim, comes_back_with):
    refunds = []
    bot = bare_agent("bot", tools=[tool(name="refund", approval=True)(lambda: refunds.append(1))])
    sim.queue(ToolCall("refund"), "Refunded.", "Welcome.")
    before = open_client()
    asked = before.session(bot, "ticket").send("Refund me.")
    assert asked.wait(WAIT) == "waiting"
    before.close()

    after = open_client()
    with pytest.raises(InvalidRequest, match="runs 'bot', not 'clerk'"):
        after.job(asked.id, clerk)
    if comes_back_with == "a message":
        after.session(bot, "ticket").send("Thanks.")
    job = after.job(asked.id, bot if comes_back_with == "the job" else None)
    job.approve()

    assert (job.result(WAIT).text, refunds) == ("Refunded.", [1])
