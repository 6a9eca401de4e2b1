# No image is published. Build the Dockerfile, push it where your cluster pulls from, and name it here.
image:
  repository: warmfront
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

apiKeys:
  # A Secret whose entries become the workers' environment: ANTHROPIC_API_KEY and other keys.
  existingSecret: ""

auth:
  # A Secret with redis-password, database-password, flower-auth (user:password) and
  # dashboard-token. Without one, the chart makes them at random and keeps them across upgrades.
  # Tools that only render the chart, as Argo CD does, cannot keep them and need this.
  existingSecret: ""

queue: warmfront
logFormat: json

# Further WARMFRONT_* variables, for the workers, Flower and the dashboard.
settings: {}
#  WARMFRONT_BUDGET__USD_PER_DAY: "200"
#  WARMFRONT_RETENTION_DAYS: "30"

serviceAccount:
  annotations: {}

worker:
  replicas: 2
  # Modules with your tools. Empty, the image's WARMFRONT_APP applies.
  apps: []
  # Runs at once in each pod. A worker uses one core at most, so scale by replicas.
  concurrency: 200
  # How long a stopping worker lets calls and tools finish. The grace period is 15 s longer.
  shutdownSeconds: 25
  maxUnavailable: 1
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  # These six can be set under redis, postgresql, flower and dashboard too.
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  volumes: []
  volumeMounts: []
  # As in a container's spec.
  env: []

# Needs KEDA 2.15 or later.
autoscaling:
  enabled: false
  # At least 1, since workers also renew caches and wake sleeping runs.
  minReplicas: 1
  maxReplicas: 10
  # The target for tasks waiting plus tasks in flight. Keep it below worker.concurrency.
  tasksPerWorker: 150
  kedaNamespace: keda

# Redis holds the only copy of live and recent work.
redis:
  enabled: true
  image: redis:7.4-alpine
  # Rewriting the append-only file can double memory use, so keep this at half of the limit.
  maxmemory: 1gb
  storage: 8Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}

# Used when redis.enabled is false. Redis 7 or Valkey, not in cluster mode, with noeviction.
externalRedis:
  host: ""
  port: 6379
  database: 0
  tls: false
  username: ""
  # Empty if it has no password.
  existingSecret: ""
  passwordKey: password

# The archive: ended jobs, idle sessions and the spending table.
postgresql:
  enabled: true
  image: postgres:17-bookworm
  storage: 20Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1Gi}

# Used when postgresql.enabled is false. With no url, all history stays in Redis.
externalDatabase:
  # Without the password: postgresql://USER@HOST:5432/NAME?sslmode=require
  url: ""
  # Empty if it has no password.
  existingSecret: ""
  passwordKey: password

flower:
  enabled: true
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}

dashboard:
  enabled: true
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}

# Limits who can connect to the pods. Outgoing traffic is left open, for providers and tools.
# Each list holds NetworkPolicy peers.
networkPolicy:
  enabled: true
  # Who may reach both stores, besides pods of this namespace labelled warmfront-client=RELEASE.
  clients: []
  # Who may reach only PostgreSQL, such as a reporting tool.
  analysts: []
  # Who may reach Flower and the dashboard, besides kubectl port-forward.
  viewers: []
  # Who may read the workers' metrics.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# Both need the Prometheus Operator. `labels` are what its selectors look for.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
