"""Reaching a cluster, finding tools on its workers, and what its broker and logs may hold."""

import base64
import re
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from support.cluster import Cluster, free_port
from support.fault_app import clerk
from support.programs import require
from support.scripts import agent
from warmfront import (
    Client,
    InvalidRequest,
    JobFailed,
    Pipeline,
    Step,
    StoreUnavailable,
    Tool,
    WaitTimeout,
)
from warmfront.simulator import Fault, ToolCall

PASSWORD = "p@ss/w:rd#?%41 ;é&+"
BODY = re.compile(r'"body\\+": \\+"([\w+/=]+)')
AGENT = agent()
TWO_WAVES = Pipeline(
    name="two",
    steps=[Step("a", agent=AGENT, task="A."), Step("b", agent=AGENT, task="B.", needs=["a"])],
)


@pytest.fixture
def secured(sim, tmp_path):
    """An odd password, on a plain port and on a TLS port with a private authority."""
    require("redis-server")  # The bundled Valkey is built without TLS.
    key, certificate, port = tmp_path / "key.pem", tmp_path / "ca.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([require("openssl"), *request.split(), *files], check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    options += ["--tls-auth-clients", "no"]
    cluster = Cluster(tmp_path, sim.env(), PASSWORD, map(str, options))
    cluster.untrusted_url = f"rediss://127.0.0.1:{port}/2"
    cluster.tls_url = f"{cluster.untrusted_url}?ssl_ca_certs={certificate}"
    yield cluster
    cluster.close()


def test_an_odd_password_in_the_url(secured):
    in_query = f"redis://127.0.0.1:{secured.port}/1?password={quote(PASSWORD, safe='')}"
    for settings in (
        {"redis_url": secured.url},
        {"redis_url": in_query},
    ):
        secured.start_inner_worker(**settings)
        assert secured.client(**settings).submit(TWO_WAVES).result(30).status == "succeeded"


def test_a_wrong_address_password_or_certificate_is_named(secured, monkeypatch, caplog):
    monkeypatch.setattr("warmfront.orchestrator.backend.Backend.__init__.__defaults__", (None, 0.2))
    address, wrong = f"127.0.0.1:{secured.port}", "hunter2"
    for url, error, cause in (
        (f"redis://:{wrong}@{address}", StoreUnavailable, "refused the password"),
        (f"redis://{address}", StoreUnavailable, "refused the password"),
        (f"redis://:{wrong}@127.0.0.1:{free_port()}", StoreUnavailable, "Cannot reach Redis at"),
        (secured.untrusted_url, StoreUnavailable, "certificate verify failed"),
        (f"{secured.url[:-2]}/99", StoreUnavailable, "DB index"),
        (f"redis://:{wrong}/x@{address}", InvalidRequest, "percent-encode"),
        (f"redis://:{wrong}#x@{address}", InvalidRequest, "percent-encode"),
        (f"redis://{address}?no_such_option=1", InvalidRequest, "not a valid Redis URL"),
        (address, InvalidRequest, "must begin with redis://"),
    ):
        with pytest.raises(error, match=cause) as raised:
            Client(redis_url=url)
        assert wrong not in str(raised.value) + caplog.text


def test_a_job_with_no_live_worker_says_so_and_then_runs(cluster, caplog):
    cluster.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    job = cluster.client().run(AGENT, "Go.")
    with pytest.raises(WaitTimeout, match="no worker is alive on the queue 'warmfront'"):
        job.result(0.1)
    assert next(e for e in job.events() if e.type != "job.submitted").type == "job.no_worker"
    assert "warmfront worker --app" in caplog.text

    cluster.start_inner_worker()
    assert job.result(30).status == "succeeded"
    assert "Set maxmemory-policy to noeviction" in caplog.text


def lookup():
    return "module"


def looking(name, function, description=""):
    return agent(name=name, tools=[Tool("lookup", description, function=function)])


def test_tools_are_found_by_name_and_namesakes_are_never_confused(cluster, sim):
    def closure(text):
        return lambda: text

    red, blue = looking("red", closure("red")), looking("blue", closure("blue"))
    spare = Tool("spare", function=closure("spare"))
    cluster.start_inner_worker(SimpleNamespace(all=[red, blue, spare, looking("plain", lookup)]))
    client = cluster.client()
    sim.script = lambda r: r.tool_results[0].text if r.tool_results else ToolCall(r.tools[-1])

    def answer(of):
        return client.run(of, "Go.").result(30).text

    assert (answer(red), answer(blue)) == ("red", "blue")
    assert answer(looking("red", closure("red"), "Reworded.")) == "red"
    assert answer(looking("unlisted", lookup)) == "module"
    assert answer(agent(name="unlisted", tools=[spare])) == "spare"
    paid = len(sim.calls)
    for stranger in (looking("green", closure("green")), looking("other", lookup, "Another.")):
        missing = f"tool 'lookup' of agent '{stranger.name}'"
        with pytest.raises(JobFailed, match=missing):
            answer(stranger)
    with pytest.raises(JobFailed, match="Did you mean 'spare'"):
        answer(agent(tools=[Tool("spar", function=lookup)]))
    assert len(sim.calls) == paid


def test_a_worker_process_on_tls_keeps_secrets_out_of_tasks_events_and_logs(secured, sim, tmp_path):
    cluster, secret, key, seen = secured, "zebra7741", "sk-key-5512", []
    watcher = cluster.redis.monitor().__enter__()
    own = {"FAULT_FOLDER": str(tmp_path), "ANTHROPIC_API_KEY": key, "GEMINI_API_KEY": ""}
    own |= {"WARMFRONT_REDIS_URL": cluster.tls_url, "WARMFRONT_REDIS_PASSWORD": PASSWORD}
    [worker] = cluster.start_workers(1, "support.fault_app", wait=False, **own)
    client = cluster.client(redis_url=cluster.tls_url, redis_password=PASSWORD)
    sim.queue(Fault.server_error(), ToolCall("quick", {"name": secret}), secret, Fault.bad_key())
    steps = [
        Step("a", agent=clerk, task="{{x}}"),
        Step("b", agent=clerk, task="{{a}}", needs=["a"]),
    ]
    job = client.submit(Pipeline(name="two", steps=steps, brief=secret), {"x": secret})
    with pytest.raises(JobFailed, match="401"):
        job.result(90)
    worker.terminate()
    assert worker.wait(30) == 0
    cluster.redis.echo("end-of-test")
    while "end-of-test" not in (command := watcher.connection.read_response().decode()):
        seen.append(command)

    celery = [command for command in seen if '"wf:celery:' in command or "celeryev" in command]
    bodies = [base64.b64decode(b) for c in celery for b in BODY.findall(c)]
    assert any(b"task-succeeded" in body for body in bodies)
    assert any(job.id.encode() in body for body in bodies)
    assert secret not in "".join(celery) + repr(bodies) + worker.log.read_text()
    assert key not in "".join(seen) + worker.log.read_text()
    assert not re.search("p@ss|p%40ss", worker.log.read_text())


def test_a_worker_loads_prices_and_the_sdks_that_have_keys_before_it_starts(cluster, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    services = cluster.start_inner_worker().services
    services.preload()
    assert [name for name, one in services.providers.items() if one._api] == ["anthropic"]
    assert "genai_prices" in sys.modules
