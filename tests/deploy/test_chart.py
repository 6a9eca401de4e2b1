import subprocess
import tomllib

import pytest
import yaml

from support.kubernetes import CHART, ApiServer, render
from support.programs import require
from support.services import ROOT, output_of, refusal_of

CORE, APPS = "/api/v1/namespaces/desk", "/apis/apps/v1/namespaces/desk"
EXTERNAL = ["redis.enabled=false", "externalRedis.host=redis.example", "externalRedis.tls=true"]


def environment(deployment):
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    return {entry["name"]: entry.get("value") or entry["valueFrom"] for entry in container["env"]}


@pytest.mark.timeout(240)
def test_it_installs_upgrades_and_rolls_back_at_the_restricted_level(services):
    api = ApiServer(services)
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    api.post("/api/v1/namespaces", {"metadata": {"name": "desk", "labels": labels}})

    def helm(*words):
        done = subprocess.run([*api.helm, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "PodSecurity" not in done.stderr
        return done.stdout

    def state():
        replicas = api.get(f"{APPS}/deployments/desk-warmfront-worker")["spec"]["replicas"]
        return replicas, api.get(f"{CORE}/secrets/desk-warmfront-auth")["data"]

    assert "apiKeys.existingSecret is not set" in helm("install", "desk", CHART)
    replicas, passwords = state()
    assert replicas == 2
    assert len(set(passwords.values())) == 4

    # Only pods are refused for their level, and no controller is here to make them.
    owners = [*api.get(f"{APPS}/deployments")["items"], *api.get(f"{APPS}/statefulsets")["items"]]
    specs = [owner["spec"]["template"]["spec"] for owner in owners]
    for spec in specs[-2:]:
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    specs.append(yaml.safe_load(helm("get", "hooks", "desk"))["spec"])
    assert len(specs) == 6
    pods = f"{CORE}/pods?dryRun=All&fieldValidation=Strict"
    for spec in specs:
        accepted = api.post(pods, {"metadata": {"name": "pod"}, "spec": spec})
        assert accepted.status == 201, accepted.text
    lax = {"metadata": {"name": "pod"}, "spec": {**specs[0], "securityContext": {}}}
    assert "violates PodSecurity" in api.post(pods, lax).text

    changes = [
        "worker.replicas=5,worker.apps={desk_app},apiKeys.existingSecret=keys,image.tag=next",
        "worker.nodeSelector.pool=agents,redis.tolerations[0].operator=Exists,redis.maxmemory=2gb",
        "worker.volumes[0].name=files,worker.volumes[0].configMap.name=files",
        "worker.volumeMounts[0].name=files,worker.volumeMounts[0].mountPath=/files",
        "image.pullSecrets={pull},settings.WARMFRONT_RETENTION_DAYS=30,flower.enabled=false",
    ]
    helm("upgrade", "desk", CHART, *(f"--set={change}" for change in changes))
    assert state() == (5, passwords)
    helm("rollback", "desk", "1")
    assert state() == (2, passwords)
    helm("uninstall", "desk")
    assert api.get(f"{APPS}/deployments")["items"] == []


def test_external_stores_and_own_secrets_leave_nothing_generated():
    objects = render(
        *EXTERNAL,
        "externalRedis.username=desk,externalRedis.existingSecret=cloud,auth.existingSecret=mine",
        "postgresql.enabled=false,externalDatabase.url=postgresql://desk@db.example/history",
        "externalDatabase.existingSecret=sql",
        "settings.WARMFRONT_BUDGET__TOKENS_PER_DAY=100000000",
    )

    assert not {"Secret", "StatefulSet"} & {kind for kind, _ in objects}
    env = environment(objects["Deployment", "desk-warmfront-flower"])
    assert env["WARMFRONT_REDIS_URL"] == "rediss://desk@redis.example:6379/0"
    assert env["WARMFRONT_REDIS_PASSWORD"] == {"secretKeyRef": {"name": "cloud", "key": "password"}}
    assert env["WARMFRONT_DATABASE_URL"] == "postgresql://desk@db.example/history"
    assert env["WARMFRONT_DATABASE_PASSWORD"]["secretKeyRef"]["name"] == "sql"
    assert "DATABASE" not in str(render("postgresql.enabled=false"))
    assert env["WARMFRONT_FLOWER_AUTH"]["secretKeyRef"]["name"] == "mine"
    assert env["WARMFRONT_BUDGET__TOKENS_PER_DAY"] == "100000000"


def test_keda_and_prometheus_are_let_in_and_given_what_they_need():
    objects = render(
        "autoscaling.enabled=true,serviceMonitor.enabled=true,prometheusRule.enabled=true"
    )

    def spec(kind, component):
        return objects[kind, f"desk-warmfront-{component}"]["spec"]

    def namespaces_let_in(component):
        peers = spec("NetworkPolicy", component)["ingress"][0]["from"]
        selectors = [peer["namespaceSelector"] for peer in peers if "namespaceSelector" in peer]
        return [selector["matchLabels"]["kubernetes.io/metadata.name"] for selector in selectors]

    assert "replicas" not in spec("Deployment", "worker")
    assert spec("TriggerAuthentication", "worker")["secretTargetRef"][0]["key"] == "redis-password"
    assert [*map(namespaces_let_in, ["redis", "postgresql", "worker", "flower"])] == [
        ["keda"],
        [],
        ["monitoring"],
        [],
    ]
    scraped = objects["Service", "desk-warmfront-worker"]["metadata"]["labels"]
    assert spec("ServiceMonitor", "worker")["selector"]["matchLabels"].items() <= scraped.items()
    alerts = (ROOT / "helm/warmfront/files/alerts.yaml").read_text()
    assert spec("PrometheusRule", "alerts") == yaml.safe_load(alerts)


def test_the_longest_release_name_gives_valid_names():
    objects = render(release="r" * 53)

    assert max(len(name) for _, name in objects) <= 63
    # A StatefulSet's pods get a label of its name and 11 more characters.
    assert [len(name) <= 52 for kind, name in objects if kind == "StatefulSet"] == [True, True]


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("worker.replica=3", "replica"),
        ("redis.maxmemory=1Gi", "maxmemory"),
        ("redis.enabled=false", "externalRedis.host"),
        ("externalDatabase.url=postgresql://db.example/history", "postgresql.enabled"),
        ("postgresql.enabled=false,externalDatabase.url=postgresql://a:secret@b/c", "url"),
        ("autoscaling.minReplicas=0", "minReplicas"),
        ("autoscaling.enabled=true,worker.concurrency=10", "tasksPerWorker"),
        ("settings.ANTHROPIC_API_KEY=key", "ANTHROPIC_API_KEY"),
        ("settings.WARMFRONT_SHUTDOWN_SECONDS=600", "set by the chart"),
    ],
)
def test_a_wrong_value_is_refused_by_name(value, named):
    assert named in refusal_of(require("helm"), "template", "desk", CHART, f"--set={value}")


def test_the_chart_and_compose_name_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert yaml.safe_load((ROOT / "helm/warmfront/Chart.yaml").read_text())["appVersion"] == version
    assert f":-warmfront:{version}}}" in (ROOT / "compose/compose.yaml").read_text()


def test_the_alerts_fire_when_they_should():
    cases = ROOT / "tests" / "deploy" / "alert_cases.yaml"

    assert "SUCCESS" in output_of(require("promtool"), "test", "rules", cases)
