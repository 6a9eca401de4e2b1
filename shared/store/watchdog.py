"""A small process that vouches for its worker while a tool holds the GIL.

No thread of the worker can renew a lease then. The worker writes a byte here at each heartbeat.
While none comes, and the worker is neither dead nor stopped, Redis is told that it is only busy.
This file is run by its path, and imports Redis only when it is needed, so that it stays small.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
import time

SILENCE_SECONDS = 1.0
VOUCH_MS = 6_000


class Watchdog:
    def __init__(self, url: str, flag: str, workers: str, worker: str, seconds: float) -> None:
        """For `seconds` at most, it sets the key `flag` and keeps `worker` in the set `workers`."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the worker, which then closes this.
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        self._send(json.dumps([url, flag, workers, worker, seconds, os.getpid()]).encode() + b"\n")
        os.set_blocking(self._pipe.fileno(), False)

    def beat(self) -> None:
        self._send(b".")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._pipe.write(data)


def _watch(url: str, flag: str, workers: str, worker: str, seconds: float, parent: int) -> None:
    heard_at = time.monotonic()
    while os.getppid() == parent:
        if select.select([0], [], [], SILENCE_SECONDS)[0]:
            if not os.read(0, 4096):
                return
            heard_at = time.monotonic()
        elif time.monotonic() - heard_at < seconds and not _is_stopped(parent):
            import redis

            client = redis.Redis.from_url(url, socket_timeout=2)
            with contextlib.suppress(redis.RedisError), client:
                client.set(flag, 1, px=VOUCH_MS)
                client.zadd(workers, {worker: client.time()[0] * 1000 + VOUCH_MS})
                client.pexpire(workers, VOUCH_MS)


def _is_stopped(pid: int) -> bool:
    """Known only on Linux."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] in "TZ"
    return False


if __name__ == "__main__":
    _watch(*json.loads(sys.stdin.buffer.readline()))
