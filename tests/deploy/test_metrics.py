import re
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from support.cluster import free_port
from support.programs import require
from support.services import ROOT, WARMFRONT, fetch, is_running, output_of
from support.waiting import wait_until
from warmfront import Agent, Budget, ProviderError, Tenant
from warmfront.monitoring.metrics import DeploymentMetrics
from warmfront.monitoring.probes import ProbeServer
from warmfront.simulator import Fault

MODEL = "claude-sonnet-5-6"
clerk = Agent(name="clerk", model=MODEL, instructions="File it with care. " * 2000)


def scrape(client):
    return generate_latest(DeploymentMetrics(client.store, "warmfront")).decode()


def samples(text):
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples]


def value(text, name, **labels):
    named = [sample for sample in samples(text) if sample.name == f"warmfront_{name}"]
    [found] = [sample for sample in named if labels.items() <= sample.labels.items()]
    return found.value


def test_the_figures_are_those_that_the_provider_billed(open_client, sim):
    client = open_client(budget=Budget(usd_per_day=10))
    chat = client.session(clerk)
    chat.send("One").result(60)
    chat.send("Two").result(60)
    sim.evict()
    chat.send("Three").result(60)
    sim.queue(Fault.bad_key())
    with pytest.raises(ProviderError):
        client.run(clerk, "Four").result(60)

    text = scrape(client)

    for kind in ("uncached", "cache_read", "cache_write_5m", "cache_write_1h", "output"):
        billed = sum(getattr(call, kind) for call in sim.calls)
        assert value(text, "tokens_total", model=MODEL, kind="step", type=kind) == billed
    assert value(text, "tokens_total", type="cache_read") > 0
    assert value(text, "usd_total") == pytest.approx(sim.usd)
    assert value(text, "budget_used_ratio", scope="deployment") == pytest.approx(sim.usd / 10)
    assert value(text, "cache_breaks_total", cause="server_eviction") == 1
    assert [value(text, "jobs_total", status=s) for s in ("succeeded", "failed")] == [3, 1]
    assert value(text, "calls_total") == value(text, "call_duration_seconds_count") == 3
    assert value(text, "call_duration_seconds_bucket", le="300.0") == 3
    assert value(text, "call_duration_seconds_sum") > 0


def test_more_tenants_and_agents_add_no_series_and_the_fullest_budget_shows(client):
    def run(number, usd_per_day):
        agent = Agent(name=f"agent{number}", model=MODEL, instructions="Answer.")
        tenant = Tenant(f"tenant{number}", Budget(usd_per_day=usd_per_day))
        return client.run(agent, "Hello", tenant=tenant).result(60).usage.usd

    run(0, 100)
    before = len(samples(scrape(client)))
    spent = run(1, 5)
    run(2, 50)

    text = scrape(client)
    assert len(samples(text)) == before
    assert value(text, "budget_used_ratio", scope="tenant") == pytest.approx(spent / 5)


def test_promtool_accepts_the_page_and_the_alerts_name_what_is_on_it(client):
    promtool = require("promtool")
    client.store.db.command("CONFIG", "SET", "maxmemory", "100mb")
    text = scrape(client)

    output_of(promtool, "check", "metrics", input=text)
    alerts = (ROOT / "helm/warmfront/files/alerts.yaml").read_text()
    assert set(re.findall(r"warmfront_\w+", alerts)) <= set(re.findall(r"# TYPE (\w+)", text))


def test_a_worker_without_redis_is_alive_and_not_ready(cluster, services):
    port = free_port()
    worker = services.start([*WARMFRONT, "worker", "--port", str(port)], cluster.environment)

    def get(path):
        return is_running(worker) and fetch(f"http://127.0.0.1:{port}{path}")

    wait_until(lambda: get("/readyz").status == 200, 90, 0.1)
    assert value(get("/metrics").text, "workers", queue="warmfront") == 1

    cluster.kill_redis()
    assert value(get("/metrics").text, "redis_up") == 0
    wait_until(lambda: get("/readyz").status == 503, every=0.1)
    assert get("/healthz").status == 200

    cluster.start_redis()
    wait_until(lambda: get("/readyz").status == 200, every=0.1)
    assert value(get("/metrics").text, "redis_up") == 1


def test_a_worker_whose_consumer_has_died_fails_its_liveness_probe(client):
    dead = SimpleNamespace(is_alive=False, is_ready=False)
    with ProbeServer("127.0.0.1", 0, dead, DeploymentMetrics(client.store, "q")) as server:
        address = f"http://127.0.0.1:{server.server_address[1]}"
        statuses = [fetch(address + path).status for path in ("/healthz", "/other")]
        server.shutdown()

    assert statuses == [503, 404]


def test_a_redis_that_denies_info_still_counts_as_up(client):
    client.store.db.command("ACL", "SETUSER", "default", "-info")

    assert value(scrape(client), "redis_up") == 1
