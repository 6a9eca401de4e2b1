rule_files: [../../helm/warmfront/files/alerts.yaml]
tests:
  - name: Two workers report the same trouble, and each alert fires once
    interval: 1m
    input_series:
      - {series: 'warmfront_redis_up{pod="a"}', values: 0x120}
      - {series: 'warmfront_redis_memory_used_ratio{pod="a"}', values: 0.9x120}
      - {series: 'warmfront_tasks_waiting{pod="a",queue="q"}', values: 7x120}
      - {series: 'warmfront_budget_used_ratio{pod="a",scope="tenant",cap="usd_per_day"}', values: 0.85x120}
      - {series: 'warmfront_budget_used_ratio{pod="b",scope="tenant",cap="usd_per_day"}', values: 0.85x120}
      - {series: 'warmfront_jobs_total{pod="a",status="failed"}', values: 0+1x120}
      - {series: 'warmfront_jobs_total{pod="b",status="failed"}', values: 0+1x120}
      - {series: 'warmfront_jobs_total{pod="a",status="succeeded"}', values: 0+3x120}
      - {series: 'warmfront_calls_total{pod="a",model="m",kind="step"}', values: 0+10x120}
      - {series: 'warmfront_calls_total{pod="b",model="m",kind="step"}', values: 0+10x120}
      - {series: 'warmfront_cache_breaks_total{pod="a",cause="system_changed"}', values: 0+2x120}
      - {series: 'warmfront_cache_breaks_total{pod="a",cause="context_edited"}', values: 0+2x120}
      - {series: 'warmfront_usd_total{pod="a",model="m",kind="step"}', values: 0+5x120}
      - {series: 'warmfront_usd_total{pod="b",model="m",kind="step"}', values: 0+5x120}
      - {series: 'warmfront_usd_without_cache_total{pod="a",model="m",kind="step"}', values: 0+4x120}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="WarmfrontRedisDown"}', value: 1}
          - {labels: '{alertname="WarmfrontRedisFilling"}', value: 1}
          - {labels: '{alertname="WarmfrontBacklog"}', value: 1}
          - {labels: '{alertname="WarmfrontBudgetNearlySpent"}', value: 1}
          - {labels: '{alertname="WarmfrontJobsFailing"}', value: 1}
          - {labels: '{alertname="WarmfrontCacheBreaking"}', value: 1}
          - {labels: '{alertname="WarmfrontCachingLosesMoney"}', value: 1}
    alert_rule_test:
      - alertname: WarmfrontJobsFailing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 25% of jobs are failing.}

  - name: One worker cut off from Redis is no alert, and none reporting is
    interval: 1m
    input_series:
      - {series: 'warmfront_redis_up{pod="a"}', values: 1x30}
      - {series: 'warmfront_redis_up{pod="b"}', values: 0x30}
      - {series: 'warmfront_jobs_total{pod="a",status="failed"}', values: 0x30}
      - {series: 'warmfront_jobs_total{pod="a",status="succeeded"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="WarmfrontNoWorkers"}', value: 1}
