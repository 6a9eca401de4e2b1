import json
import threading

import pytest
import redis

from support.containers import Pods
from support.desk_app import analyst
from support.kubernetes import render
from support.programs import require
from support.services import fetch
from support.waiting import wait_until
from warmfront import Client
from warmfront.simulator import ToolCall


@pytest.mark.timeout(240)
def test_a_job_runs_through_the_charts_own_commands_environment_and_probes(request, services, sim):
    require("redis-server"), require("redis-cli")
    objects = render(
        "apiKeys.existingSecret=keys,worker.apps={support.desk_app},worker.concurrency=1",
        "autoscaling.enabled=true,autoscaling.tasksPerWorker=1",
        "settings.WARMFRONT_ARCHIVE_AFTER_SECONDS=0",
    )
    pods = Pods(services, objects, {"keys": sim.env()})
    pods.run("redis")
    request.addfinalizer(pods.start_postgres(pods.env(pods.containers["postgresql"])).close)
    assert pods.passes(pods.containers["postgresql"], "readinessProbe")
    worker, flower, dashboard = pods.run("worker", "flower", "dashboard")
    env = pods.env(pods.containers["flower"]) | pods.env(pods.containers["dashboard"])
    url, password = pods.local(env["WARMFRONT_REDIS_URL"]), env["WARMFRONT_REDIS_PASSWORD"]
    archive = {
        "database_url": pods.local(env["WARMFRONT_DATABASE_URL"]),
        "database_password": env["WARMFRONT_DATABASE_PASSWORD"],
    }
    helm_test = objects["Pod", "desk-warmfront-test"]["spec"]["containers"][0]
    assert pods.succeeds(pods.command(helm_test), pods.env(helm_test))

    def flower_page(path):
        page = fetch(pods.url(5555, path), basic=env["WARMFRONT_FLOWER_AUTH"])
        assert page.status == 200
        assert password not in page.text and "confidential" not in page.text
        return page.text

    # Flower misses what happens before it has subscribed.
    wait_until(lambda: any(json.loads(flower_page("/api/workers?status=1")).values()), every=0.2)
    called, go_on = threading.Event(), threading.Event()

    def script(request):
        called.set()
        go_on.wait(60)
        return (
            f"confidential {request.tool_results[0].text}"
            if request.step
            else ToolCall("whoami", {})
        )

    sim.script = script
    with (
        Client(redis_url=url, redis_password=password, **archive) as client,
        redis.Redis.from_url(url, password=password) as db,
    ):
        jobs = [client.run(analyst, "A confidential question") for _ in range(3)]
        assert called.wait(60)
        triggers = objects["ScaledObject", "desk-warmfront-worker"]["spec"]["triggers"]
        keys = {trigger["name"]: trigger["metadata"]["listName"] for trigger in triggers}
        assert db.scard(keys["lined"]) + db.llen(keys["waiting"]) == 2
        assert db.zcard(keys["inflight"]) == 1
        go_on.set()
        assert {job.result(60).text for job in jobs} == {f"confidential {worker.pid}"}
        assert db.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        wait_until(lambda: not db.keys("wf:job:*"))
        spent = jobs[0].result().usage

    def finished_task():
        tasks = json.loads(flower_page("/api/tasks?state=SUCCESS")).values()
        return next((task for task in tasks if jobs[0].id in task["args"]), None)

    task = wait_until(finished_task)
    assert task["args"] == f"job={jobs[0].id} step=analyst agent=analyst"
    assert (
        f"'tokens': {spent.prompt + spent.output}, 'usd': {round(spent.usd, 6)}" in task["result"]
    )
    assert "warmfront" in flower_page("/broker")
    wait_until(lambda: "broker_url" in flower_page("/api/workers?refresh=1"))
    shutdown = pods.url(5555, f"/api/worker/shutdown/{task['worker']}")
    assert fetch(shutdown, basic=env["WARMFRONT_FLOWER_AUTH"], body=b"").status == 403
    assert fetch(pods.url(5555, "/tasks")).status == 401
    assert (
        jobs[0].id in fetch(pods.url(8484, "/jobs"), bearer=env["WARMFRONT_DASHBOARD_TOKEN"]).text
    )
    assert fetch(pods.url(8484, "/jobs")).status == 401
    assert 'warmfront_jobs_total{status="succeeded"} 3.0' in fetch(pods.url(9464, "/metrics")).text

    grace = objects["Deployment", "desk-warmfront-worker"]["spec"]["template"]["spec"]
    for process in (worker, flower, dashboard):
        process.terminate()
    assert worker.wait(grace["terminationGracePeriodSeconds"]) == 0
    assert flower.wait(30) == 0
    dashboard.wait(30)
    for process in (worker, flower, dashboard):
        log = process.log.read_text()
        assert archive["database_password"] not in log
        assert password not in log and env["WARMFRONT_DASHBOARD_TOKEN"] not in log
    assert jobs[0].id in {json.loads(line).get("job") for line in worker.log.open()}
