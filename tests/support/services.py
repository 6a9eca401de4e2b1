"""Long-running processes, and plain HTTP to them."""

import base64
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
WARMFRONT = [sys.executable, "-m", "warmfront"]


class Response(NamedTuple):
    status: int
    text: str


def fetch(url, *, basic=None, bearer=None, body=None, tls=None):
    """Status 0 while nothing listens."""
    headers = {"Content-Type": "application/json"}
    if basic:
        headers["Authorization"] = "Basic " + base64.b64encode(basic.encode()).decode()
    if bearer:
        headers["Authorization"] = f"Bearer {bearer}"
    direct = urllib.request.ProxyHandler({})
    opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=tls))
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=30) as reply:
            return Response(reply.status, reply.read().decode())
    except urllib.error.HTTPError as refusal:
        return Response(refusal.code, refusal.read().decode())
    except OSError as error:
        return Response(0, str(error))


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode != 0, done.stdout
    return done.stderr


class Services:
    """Starts processes with a log each, and kills those that are left at the end."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def start(self, command, env=None):
        log = self.folder / f"service-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=env or os.environ, stdout=output, stderr=output, cwd=self.folder
            )
        process.log = log
        self._started.append(process)
        return process

    def close(self):
        for process in reversed(self._started):
            process.kill()
            process.wait()


def is_running(process):
    """True, or a failure that shows the log."""
    assert process.poll() is None, process.log.read_text()
    return True
