"""A real kube-apiserver and etcd on loopback. There is no kubelet, so no pod runs."""

import json
import os
import secrets
import ssl

import yaml

from support.cluster import free_port
from support.programs import require
from support.services import ROOT, fetch, is_running, output_of
from support.waiting import wait_until

CHART = str(ROOT / "helm" / "warmfront")


def render(*values, release="desk"):
    """The chart's objects by (kind, name), with these `--set` values."""
    sets = [f"--set={value}" for value in values]
    nowhere = {**os.environ, "KUBECONFIG": os.devnull}
    text = output_of(require("helm"), "template", release, CHART, *sets, env=nowhere)
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


class ApiServer:
    def __init__(self, services):
        helm, etcd, server, openssl = map(require, ["helm", "etcd", "kube-apiserver", "openssl"])
        folder, port = services.folder, free_port()
        self.url, self._token = f"https://127.0.0.1:{port}", secrets.token_hex(16)
        self.helm = [helm, f"--kubeconfig={folder / 'kubeconfig'}", "--namespace=desk"]

        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd_options = {
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        services.start([etcd, *_flags(etcd_options)])

        certificate, key = folder / "tls.crt", folder / "tls.key"
        subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", key, "-out", certificate]
        output_of(openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        (folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        options = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": self.url,
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        process = services.start([server, *_flags(options)])

        place = {"server": self.url, "certificate-authority": str(certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": place}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self._tls = ssl.create_default_context(cafile=certificate)
        wait_until(lambda: is_running(process) and self._send("/readyz").status == 200, 100, 0.25)

    def get(self, path):
        return json.loads(self._send(path).text)

    def post(self, path, thing):
        return self._send(path, json.dumps(thing).encode())

    def _send(self, path, body=None):
        return fetch(self.url + path, bearer=self._token, body=body, tls=self._tls)


def _flags(options):
    return [f"--{name}={value}" for name, value in options.items()]
