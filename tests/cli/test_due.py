"""`--within`, from the estimate to the collection by a later command."""

import pytest

DOCS = 'docs:=[{"text": "one"}, {"text": "two"}]'


def test_validate_gives_the_bill_and_its_assumptions(cli, map_file):
    arguments = ["validate", map_file, "-i", DOCS, "--within", "1 day 12H", "--output-tokens", 9000]
    said, estimate = cli(*arguments).out, cli(*arguments, "--json").json["estimate"]

    assert "The likely bill is $0.0090 now, or $0.0045 within 36 h." in said
    assert "- An answer of sort has 9,000 tokens" in said
    assert estimate["steps"]["sort"]["tier"] == "batch"
    assert "likely bill" not in cli("validate", map_file).out


@pytest.mark.parametrize(("within", "said"), [("5m", "5 min"), ("365d", "8,760 h")])
def test_a_time_is_shown_in_a_unit_that_suits_it(cli, map_file, within, said):
    assert f" within {said}." in cli("validate", map_file, "-i", DOCS, "--within", within).out


@pytest.mark.parametrize("within", ["8", "0h", "-1h", "soon", "8h later", "999d", "1month", ""])
def test_a_time_needs_a_number_and_a_unit(cli, map_file, within):
    ran = cli("run", map_file, "-i", DOCS, f"--within={within}")

    assert (ran.code, "--within" in ran.err) == (2, True)


def test_a_detached_job_waits_in_a_batch_until_it_is_resumed(cli, sim, map_file, monkeypatch):
    monkeypatch.setenv("WARMFRONT_BATCH_POLL_SECONDS", "0.2")
    sim.batches.seconds, sim.script = 3600, lambda request: request.last_text.upper()
    left = cli("run", map_file, "-i", DOCS, "--within", "8h", "--detach")

    assert "2 calls in 1 batch; what has not ended goes live at 20" in left.err
    assert "2 calls in 1 batch" in cli("resume", "last", "--detach").err
    shown = cli("show", "last").out
    assert ("2 calls in 1 batch" in shown, "0: pending\n1: pending" in shown) == (True, True)
    assert "Cancel it first" in cli("resume", "last", "--within", "1m").err
    assert cli("show", "last", "--json").json["batches"][0]["calls"] == {"sort": 2}
    (batch,) = sim.batches.all
    batch.seconds, batch.ends = 0, batch.created
    resumed = cli("resume", left.out.strip())
    assert (resumed.code, resumed.json) == (0, ["SORT ONE", "SORT TWO"])
    assert "sort goes in a batch: it is the cheapest. For 1,000 calls: live $" in resumed.err
    assert [call.tier for call in sim.calls] == ["batch", "batch"]


def test_cancel_reaches_the_provider_with_no_worker_running(cli, sim, map_file):
    sim.batches.seconds = 3600
    cli("run", map_file, "-i", DOCS, "--within", "8h", "--detach")
    cli("cancel", "last")

    assert sim.batches.all[0].cancelled
    assert "2 calls in 1 batch" in cli("resume", "last", "--within", "30d", "--detach").err
    assert sim.batches.all[1].size == 2
