# Start everything with:
# POSTGRES_PASSWORD=... docker compose --file deploy/compose.yaml up --build --wait
name: resilience

x-process: &process
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  # This must be longer than the worker's --grace, so that running steps can finish.
  stop_grace_period: 30s
  # Put the API keys of your models in this file.
  env_file: [{path: .env, required: false}]
  environment:
    RESILIENCE_DATABASE_URL: postgresql://resilience@postgres/resilience
    PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for PostgreSQL}
    RESILIENCE_REDIS_URL: redis://redis/0
    # Trust X-Forwarded-For from any address, because only the proxy can reach the consoles.
    FORWARDED_ALLOW_IPS: "*"
    RESILIENCE_ARCHIVE: /data/archive
    RESILIENCE_CONSOLE_URL: ${RESILIENCE_CONSOLE_URL:-http://localhost:8000}
  # This volume holds the keyring and the archive. Back it up.
  volumes: [data:/data]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-check: &check {interval: 10s, timeout: 8s, start_period: 30s, start_interval: 1s}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    # Each console or worker process opens up to 16 connections.
    command: [-c, max_connections=200]
    environment:
      POSTGRES_USER: resilience
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {<<: *check, test: [CMD, pg_isready, --host=127.0.0.1, --username=resilience]}

  redis:
    image: redis:7
    restart: unless-stopped
    # Redis saves nothing to disk: none of its data needs to last, and erased values must not stay there.
    command: [--save, "", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]
    healthcheck: {<<: *check, test: [CMD, redis-cli, ping]}

  migrate:
    <<: *process
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web-1: &web
    <<: *process
    command: [web, --host=0.0.0.0, --port=8000]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  web-2: *web

  worker:
    <<: *process
    command: [worker, --ready-port=8001]
    deploy: {replicas: 2}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/readyz')"]

  proxy:
    image: nginx:stable
    restart: unless-stopped
    # The proxy serves plain HTTP, so its port is open only to this host. Add a certificate before you open it.
    ports: ["127.0.0.1:8000:8080"]
    volumes: [./nginx.conf:/etc/nginx/conf.d/default.conf:ro]
    depends_on:
      web-1: {condition: service_healthy, restart: true}
      web-2: {condition: service_healthy, restart: true}

volumes:
  data:
  postgres:
