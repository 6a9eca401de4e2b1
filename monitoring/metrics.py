"""Prometheus metrics, read from Redis at each scrape.

They describe the whole deployment, so every worker reports the same values. No label holds the
name of a job, session, agent or tenant, so the number of series does not grow with use.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from warmfront.shared.errors import WarmfrontError
from warmfront.shared.store import Store
from warmfront.shared.store.ledger import LATENCY_BUCKETS

TOKEN_TYPES = ("uncached", "cache_read", "cache_write_5m", "cache_write_1h", "output")
FINAL_STATUSES = ("succeeded", "failed", "cancelled")
USAGE_COUNTERS = {
    "calls": "Billed provider calls.",
    "usd": "Dollars spent.",
    "usd_without_cache": "Dollars that the same prompts would have cost with no caching.",
    "usd_estimated": "The part of the dollars that was charged by estimate, for calls cut off.",
}

Samples = Mapping[tuple[str, ...], float]


class DeploymentMetrics(Collector):
    def __init__(self, store: Store, queue: str) -> None:
        """Give it a store with no patience, so that an outage is reported and not waited out."""
        self._store, self._queue = store, queue

    def collect(self) -> Iterable[Metric]:
        try:
            found = [*self._usage(), *self._counts(), self._latency(), self._budgets()]
            found += [*self._load(), *self._memory()]
        except WarmfrontError:
            found = []
        return [_gauge("redis_up", "Whether Redis answered.", (), {(): bool(found)}), *found]

    def _usage(self) -> Iterator[Metric]:
        spent = self._store.ledger.deployment()
        for field, meaning in USAGE_COUNTERS.items():
            amounts: Samples = {group: getattr(usage, field) for group, usage in spent.items()}
            yield _counter(field, meaning, ("model", "kind"), amounts)
        tokens: Samples = {
            (*group, name): getattr(usage, name)
            for group, usage in spent.items()
            for name in TOKEN_TYPES
        }
        yield _counter("tokens", "Billed tokens.", ("model", "kind", "type"), tokens)

    def _counts(self) -> Iterator[Metric]:
        counts = self._store.ledger.counts
        # From zero, or Prometheus would not see the first failure as an increase.
        jobs = dict.fromkeys(FINAL_STATUSES, 0) | counts("jobs")
        yield _counter("jobs", "Jobs that have ended.", ("status",), _labelled(jobs))
        breaks = _labelled(counts("breaks"))
        yield _counter("cache_breaks", "Calls that missed a warm cache.", ("cause",), breaks)

    def _latency(self) -> Metric:
        counts = self._store.ledger.counts("latency")
        family = HistogramMetricFamily(
            "warmfront_call_duration_seconds", "Time to a whole reply.", labels=["model"]
        )
        bounds = [floatToGoString(bound) for bound in (*LATENCY_BUCKETS, float("inf"))]  # type: ignore[no-untyped-call]
        for model in sorted({field.rpartition("|")[0] for field in counts}):
            below = accumulate(counts.get(f"{model}|{index}", 0) for index in range(len(bounds)))
            seconds = counts.get(f"{model}|ms", 0) / 1000
            family.add_metric([model], list(zip(bounds, below, strict=True)), seconds)
        return family

    def _budgets(self) -> Metric:
        fullest: dict[tuple[str, ...], float] = {}
        for use in self._store.budgets.in_use():
            for cap, share in use.shares.items():
                fullest[use.scope, cap] = max(share, fullest.get((use.scope, cap), 0))
        meaning = "The share that is spent of the fullest cap of each kind."
        return _gauge("budget_used_ratio", meaning, ("scope", "cap"), fullest)

    def _load(self) -> Iterator[Metric]:
        load, queue = self._store.workers.load(self._queue), (self._queue,)
        yield _gauge("workers", "Live workers.", ("queue",), {queue: load.workers})
        yield _gauge("tasks_waiting", "Tasks not yet taken.", ("queue",), {queue: load.waiting})
        yield _gauge("tasks_in_flight", "Tasks taken and not finished.", (), {(): load.in_flight})

    def _memory(self) -> Iterator[Metric]:
        memory, is_failing = self._store.server_info(), self._store.link.is_failing
        yield _gauge("archive_failing", "Whether history cannot move.", (), {(): is_failing})
        if limit := memory.get("maxmemory"):
            share = memory["used_memory"] / limit
            yield _gauge("redis_memory_used_ratio", "The share of maxmemory.", (), {(): share})


def _labelled(counts: Mapping[str, int]) -> Samples:
    return {(label,): count for label, count in counts.items()}


def _counter(name: str, meaning: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"warmfront_{name}", meaning, labels=labels), samples)


def _gauge(name: str, meaning: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"warmfront_{name}", meaning, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for labels, value in sorted(samples.items()):
        family.add_metric(labels, value)
    return family
