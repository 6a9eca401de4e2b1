"""`doctor --live`, against a simulator that keeps the assumptions or breaks one."""

import pytest

from warmfront import Client
from warmfront.simulator import Fault

SONNET, FLASH = "claude-sonnet-5-6", "gemini-3.8-flash"


def failures(ran):
    return {one["check"]: one["detail"] for one in ran.json if one["status"] == "problem"}


def test_every_assumption_is_tried_for_a_few_cents_that_the_ledger_has(cli, sim):
    assert (cli("doctor").code, sim.calls) == (0, [])
    ran = cli("doctor", "--live", "--json")
    verdicts = {one["check"]: one["status"] for one in ran.json if ": " in one["check"]}
    names = ("usage", "cache", "ping", "edit after thinking", "deferred tool", "schema")
    assert {verdicts[f"{model}: {name}"] for model in (SONNET, FLASH) for name in names} == {"ok"}
    assert (ran.code, sim.rejections, sim.gemini_caches) == (0, [], {})
    with Client() as client:
        assert client.usage(agent="warmfront doctor").usd == pytest.approx(sim.usd, abs=1e-4)
    assert sim.usd < 0.05


def test_a_failed_assumption_names_the_setting_that_does_without_it(cli, sim, monkeypatch):
    sim.report_cache_usage, sim.script = False, lambda request: "No JSON here."
    monkeypatch.setenv("WARMFRONT_MODELS", f'{{"{SONNET}": {{"binds_thinking": false}}}}')
    ran = cli("doctor", "--live", "--model", SONNET, "--json")
    found = failures(ran)
    assert (ran.code, len(found)) == (1, 3)
    assert "CachePolicy(enabled=False)" in found[f"{SONNET}: cache"]
    assert '{"binds_thinking": true}' in found[f"{SONNET}: edit after thinking"]
    assert '{"structured_output": false}' in found[f"{SONNET}: schema"]


def test_it_stops_at_a_wrong_key_and_at_its_cap(cli, sim):
    sim.queue(Fault.bad_key())
    ran = cli("doctor", "--live", "--model", SONNET, "--model", "nonesuch", "--json")
    assert list(failures(ran)) == [f"{SONNET}: usage", "nonesuch"]
    capped = cli("doctor", "--live", "--max-usd", "0.001")
    assert ("could pass --max-usd" in " ".join(capped.out.split()), sim.calls) == (True, [])
