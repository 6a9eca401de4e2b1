# Example Prometheus rules. Every worker reports the whole deployment's figures, so each expression
# takes the rate first and then the `max` over workers. A `sum` would multiply them.
groups:
  - name: warmfront
    rules:
      - alert: WarmfrontNoWorkers
        expr: absent(warmfront_redis_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is reporting, so no job makes progress.

      - alert: WarmfrontRedisDown
        expr: max without (instance, pod) (warmfront_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker can reach Redis.

      - alert: WarmfrontArchiveFailing
        expr: max without (instance, pod) (warmfront_archive_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: History cannot move to the database, so Redis is filling. Run warmfront doctor.

      - alert: WarmfrontRedisFilling
        expr: max without (instance, pod) (warmfront_redis_memory_used_ratio) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis is {{ $value | humanizePercentage }} full. Raise maxmemory or set WARMFRONT_RETENTION_DAYS.

      - alert: WarmfrontBacklog
        expr: max without (instance, pod) (warmfront_tasks_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tasks have waited in queue {{ $labels.queue }} for 15 minutes. Add workers.

      - alert: WarmfrontBudgetNearlySpent
        expr: max without (instance, pod) (warmfront_budget_used_ratio) > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.cap }} cap of one {{ $labels.scope }} is {{ $value | humanizePercentage }} spent.

      - alert: WarmfrontJobsFailing
        expr: |
          sum without (status) (max without (instance, pod) (rate(warmfront_jobs_total{status="failed"}[15m])))
            / sum without (status) (max without (instance, pod) (rate(warmfront_jobs_total[15m])))
            > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of jobs are failing."

      # Warmfront edits the context only when that pays, so those breaks are left out.
      - alert: WarmfrontCacheBreaking
        expr: |
          max without (instance, pod) (rate(warmfront_cache_breaks_total{cause!="context_edited"}[30m]))
            / ignoring (cause) group_left
            sum without (model, kind) (max without (instance, pod) (rate(warmfront_calls_total[30m])))
            > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls miss the cache, by {{ $labels.cause }}."

      - alert: WarmfrontCachingLosesMoney
        expr: |
          sum without (model, kind) (max without (instance, pod) (rate(warmfront_usd_total[3h])))
            / sum without (model, kind) (max without (instance, pod) (rate(warmfront_usd_without_cache_total[3h])))
            > 1.05
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The bill is {{ $value | humanizePercentage }} of what it would be with no caching.
