"""A real Redis on loopback, and real worker processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from support.waiting import wait_until
from warmfront import Client
from warmfront.orchestrator.embedded.redis import server_program

TESTS = Path(__file__).parent.parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, folder, environment, password="s3cret", options=()):
        """`options` are added to Redis's command line."""
        self.folder, self.port, self.password = Path(folder), free_port(), password
        self.url = f"redis://:{quote(password, safe='')}@127.0.0.1:{self.port}/0"
        self._options = list(options)
        self.environment = {**os.environ, **environment, "WARMFRONT_REDIS_URL": self.url}
        self.environment["PYTHONPATH"] = str(TESTS)
        self.redis = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0))
        self.workers, self._clients, self._inner_workers = [], [], []
        self.start_redis()

    def start_redis(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        options += ["--requirepass", self.password, "--appendonly", "yes", "--save", ""]
        options += ["--appendfsync", "always", *self._options]
        self.server = subprocess.Popen([server_program(), *options], stdout=subprocess.DEVNULL)
        wait_until(self._answers)

    def kill_redis(self):
        self.server.kill()
        self.server.wait()

    def _answers(self):
        try:
            return self.redis.ping()
        except redis.ConnectionError:
            return False

    def start_workers(self, count=1, app=None, wait=True, **environment):
        """`app` is a module under tests/, by dotted name. Keywords are added to the environment."""
        started = []
        for _ in range(count):
            log = self.folder / f"worker-{len(self.workers)}.log"
            command = [sys.executable, "-m", "warmfront", "worker", *(["--app", app] * bool(app))]
            with log.open("w") as output:
                process = subprocess.Popen(
                    command, env={**self.environment, **environment}, stdout=output, stderr=output
                )
            process.log = log
            self.workers.append(process)
            started.append(process)
        for process in started if wait else ():
            wait_until(lambda p=process: self._has_joined(p), 90)
        return started

    def start_inner_worker(self, *modules, **settings):
        """A cluster's worker on threads of this process, for tests that kill nothing."""
        from warmfront.orchestrator.worker import cluster_worker
        from warmfront.shared.settings import Settings

        worker = cluster_worker(Settings.load(**{"redis_url": self.url, **settings}), modules)
        self._inner_workers.append(worker)
        worker.start()
        return worker

    def lasting_keys(self):
        """Those that will never expire."""
        return {name.decode() for name in self.redis.keys("*") if self.redis.ttl(name) == -1}

    def _has_joined(self, process):
        assert process.poll() is None, process.log.read_text()
        names = self.redis.zrange("wf:workers:warmfront", 0, -1)
        return any(f"-{process.pid}-".encode() in name for name in names)

    def client(self, **settings):
        self._clients.append(Client(**{"redis_url": self.url, **settings}))
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()
        for worker in self._inner_workers:
            worker.stop(at_once=True)
            worker.backend.close()
        for process in self.workers:
            process.send_signal(signal.SIGKILL)
            process.wait()
        self.redis.close()
        self.kill_redis()
