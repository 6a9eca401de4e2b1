# From the repository's root (docs/deploy.md has the rest):
#   docker build -t warmfront:0.1.0 . && make compose/.env
#   docker compose -f compose/compose.yaml up -d
name: warmfront

x-locked-down: &locked-down
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-warmfront: &warmfront
  <<: *locked-down
  image: ${WARMFRONT_IMAGE:-warmfront:0.1.0}
  init: true
  tmpfs: [/tmp]
  depends_on:
    redis: {condition: service_healthy}

x-settings: &settings
  WARMFRONT_REDIS_URL: redis://redis:6379/0
  WARMFRONT_REDIS_PASSWORD: &password ${WARMFRONT_REDIS_PASSWORD:?run make compose/.env}
  WARMFRONT_DATABASE_URL: ${ARCHIVE_URL-postgresql://warmfront@postgres:5432/warmfront}
  WARMFRONT_DATABASE_PASSWORD: &database-password ${WARMFRONT_DATABASE_PASSWORD:?run make compose/.env, or add it there}
  WARMFRONT_LOG_FORMAT: ${WARMFRONT_LOG_FORMAT:-text}

x-health: &health
  interval: 10s
  timeout: 5s
  start_period: 60s

x-get: &get import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=4)
x-connect: &connect import socket, sys; socket.create_connection(("127.0.0.1", sys.argv[1]))

services:
  redis:
    <<: *locked-down
    image: redis:7.4-alpine
    user: redis
    command:
      - redis-server
      - --requirepass
      - *password
      - --appendfsync
      - always
      - --appendonly
      - "yes"
      - --save
      - ""
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: *password
    volumes: ["redis:/data"]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, ping]

  # The archive. Nothing waits for it, since live work needs only Redis.
  postgres:
    <<: *locked-down
    image: postgres:17-bookworm
    user: postgres
    deploy:
      replicas: ${POSTGRES_REPLICAS:-1}
    environment:
      POSTGRES_USER: warmfront
      POSTGRES_DB: warmfront
      POSTGRES_PASSWORD: *database-password
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, warmfront]

  worker:
    <<: *warmfront
    command: [worker, --host, 0.0.0.0, --port, "9464"]
    deploy:
      replicas: ${WORKERS:-2}
    # The hand-over may take WARMFRONT_SHUTDOWN_SECONDS (25), and leaving a few more.
    stop_grace_period: 40s
    # Further settings, such as budgets, and what your tools need.
    env_file:
      - {path: worker.env, required: false}
    environment:
      <<: *settings
      # Passed on from your shell or compose/.env.
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      GEMINI_API_KEY:
      GOOGLE_GEMINI_BASE_URL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:9464/readyz"]

  flower:
    <<: *warmfront
    command: [flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *settings
      WARMFRONT_FLOWER_AUTH: ${WARMFRONT_FLOWER_AUTH:?run make compose/.env}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:5555/healthcheck"]

  dashboard:
    <<: *warmfront
    command: [dashboard, --host, 0.0.0.0, --port, "8484"]
    environment:
      <<: *settings
      WARMFRONT_DASHBOARD_TOKEN: ${WARMFRONT_DASHBOARD_TOKEN:?run make compose/.env}
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8484}:8484"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8484/healthz"]

  # simulator.env turns this on and points the workers at it.
  simulator:
    <<: *warmfront
    profiles: [simulator]
    command: [simulator, --host, 0.0.0.0, --port, "8700"]
    depends_on: {}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *connect, "8700"]

volumes:
  redis:
  postgres:
