"""What the benchmarks run on: an embedded client or a cluster, against the simulator."""

import os
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from warmfront import Client
from warmfront.simulator import Simulator

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # The benchmarks import `support` after this module.
TICK_SECONDS = 20


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now

    def advance(self, client, seconds):
        """Timed work runs on the way, as it would on a real clock."""
        while seconds > 0:
            self.now += min(seconds, TICK_SECONDS)
            seconds -= TICK_SECONDS
            client.run_due()


def forget_own_settings():
    for name in [n for n in os.environ if n.startswith(("WARMFRONT_", "GOOGLE_", "ANTHROPIC_"))]:
        del os.environ[name]


@contextmanager
def embedded(seed=0):
    clock = Clock()
    simulator = Simulator(clock=clock, seed=seed, keep_requests=False)
    with simulator as sim, tempfile.TemporaryDirectory() as home:
        forget_own_settings()
        os.environ.update(sim.env(), WARMFRONT_HOME=home)
        with Client(clock=clock) as client:
            yield client, sim, clock


@contextmanager
def cluster_of(workers, app):
    """Redis and each worker are processes of their own. `app` is a module in this folder."""
    from support.cluster import Cluster

    forget_own_settings()
    with (
        Simulator(keep_requests=False) as sim,
        tempfile.TemporaryDirectory() as folder,
        closing(Cluster(folder, sim.env())) as cluster,
    ):
        cluster.start_workers(workers, app, PYTHONPATH=str(HERE))
        yield cluster, cluster.client(), sim


class Meters(NamedTuple):
    seconds: float
    worker_cpu_seconds: float
    redis_cpu_seconds: float
    redis_bytes: int
    """In both directions, the client's included."""
    redis_memory_bytes: int

    def per(self, earlier, count):
        return Meters(*((now - then) / count for now, then in zip(self, earlier, strict=True)))


def read_meters(cluster):
    info = cluster.redis.info()
    return Meters(
        time.perf_counter(),
        sum(_cpu_seconds(worker.pid) for worker in cluster.workers),
        info["used_cpu_sys"] + info["used_cpu_user"],
        info["total_net_input_bytes"] + info["total_net_output_bytes"],
        info["used_memory"],
    )


def _cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(status["VmHWM"].split()[0]) / 1024
