"""Runs what a manifest says as local processes, since the tests have no container engine.

Only places are translated: ports become free ones, hosts become loopback, and volumes folders.
"""

import base64
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from support.cluster import TESTS, free_port
from support.postgres import Postgres
from support.services import fetch, is_running
from support.waiting import wait_until


class Containers:
    def __init__(self, services, hosts):
        """`hosts` has each host name with its port. No two of them use the same port."""
        self._services, self._hosts = services, hosts
        self._ports = {str(port): str(free_port()) for port in hosts.values()}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        # What an image would provide, with the tests' folder in the place of /app.
        self._image = {"PATH": path, "HOME": str(services.folder), "PYTHONPATH": str(TESTS)}

    def local(self, text):
        if text == "/data":
            return str(self._services.folder)
        for host, port in self._hosts.items():
            text = re.sub(rf"(?<=[/@]){re.escape(host)}:{port}", f"127.0.0.1:{port}", text)
        assert not re.search(r"://(?!(\w+@)?127\.0\.0\.1:)", text), f"nothing serves {text}"
        text = text.replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"(?:^|(?<=:))\d+\b", lambda n: self._ports.get(n[0], n[0]), text)

    def url(self, port, path=""):
        return self.local(f"http://127.0.0.1:{port}") + path

    def start(self, command, env):
        return self._services.start([*map(self.local, command)], self._environment(env))

    def start_postgres(self, env):
        """What the image's entry point makes of these variables."""
        login = {"user": env["POSTGRES_USER"], "password": env["POSTGRES_PASSWORD"]}
        server = Postgres("fsync=off", port=int(self.local("5432")), **login)
        server.new_database(env["POSTGRES_DB"])
        return server

    def succeeds(self, command, env):
        words, env = [*map(self.local, command)], self._environment(env)
        return subprocess.run(words, env=env, cwd=self._services.folder).returncode == 0

    def _environment(self, env):
        return self._image | {name: self.local(value) for name, value in env.items()}


class Pods(Containers):
    def __init__(self, services, objects, secrets):
        """`objects` are the rendered chart, and `secrets` the ones that the operator made."""
        self._secrets, hosts = dict(secrets), {}
        self.containers = {}
        pods = [o["spec"]["template"] for o in objects.values() if "template" in o.get("spec", {})]
        for (kind, name), thing in objects.items():
            if kind == "Secret":
                data = thing["data"].items()
                self._secrets[name] = {key: base64.b64decode(value).decode() for key, value in data}
            elif kind == "Service":
                selector, [port] = thing["spec"]["selector"].items(), thing["spec"]["ports"]
                [pod] = [pod for pod in pods if selector <= pod["metadata"]["labels"].items()]
                [container] = pod["spec"]["containers"]
                assert _port(container, port["targetPort"]) == port["port"]
                hosts[name] = hosts[f"{name}.{thing['metadata']['namespace']}.svc"] = port["port"]
                self.containers[container["name"]] = container
        super().__init__(services, hosts)

    def env(self, container):
        found = {}
        for source in container.get("envFrom", []):
            found |= self._secrets[source["secretRef"]["name"]]
        for entry in container["env"]:
            secret = entry.get("valueFrom", {}).get("secretKeyRef")
            value = self._secrets[secret["name"]][secret["key"]] if secret else entry["value"]
            found[entry["name"]] = value
        return found

    def command(self, container):
        env, words = self.env(container), container["command"] + container.get("args", [])
        return [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], word) for word in words]

    def run(self, *names):
        """Start these containers, and wait until all of their probes pass."""
        chosen = [self.containers[name] for name in names]
        processes = [self.start(self.command(c), self.env(c)) for c in chosen]
        for container, process in zip(chosen, processes, strict=True):
            for probe in [field for field in container if field.endswith("Probe")]:
                wait_until(
                    lambda c=container, p=process, q=probe: is_running(p) and self.passes(c, q),
                    90,
                    0.2,
                )
        return processes

    def passes(self, container, probe):
        match container[probe]:
            case {"httpGet": {"port": port, "path": path}}:
                return fetch(self.url(_port(container, port), path)).status == 200
            case {"exec": {"command": command}}:
                return self.succeeds(command, self.env(container))
            case {"tcpSocket": {"port": port}}:
                with socket.socket() as peer:
                    number = int(self.local(str(_port(container, port))))
                    return peer.connect_ex(("127.0.0.1", number)) == 0


def _port(container, name):
    return next(port["containerPort"] for port in container["ports"] if port["name"] == name)
