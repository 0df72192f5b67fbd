# The split deployment on one host. See docs/reference/operations.md.
name: onrecord

x-onrecord: &onrecord
  build: .
  restart: unless-stopped
  stop_grace_period: 40s # Longer than ONRECORD_DRAIN_SECONDS and the handover after it.
  environment:
    ONRECORD_DATABASE_URL: postgresql://onrecord:${POSTGRES_PASSWORD:?Set it in .env, in letters and digits}@postgres/onrecord
    ONRECORD_REDIS_URL: redis://redis:6379/0
    ONRECORD_UPSTREAM_API_KEY: ${ONRECORD_UPSTREAM_API_KEY:-}
    ONRECORD_UPSTREAM_PLATFORM: ${ONRECORD_UPSTREAM_PLATFORM:-}
    ONRECORD_UPSTREAM_REGION: ${ONRECORD_UPSTREAM_REGION:-}
    ONRECORD_UPSTREAM_PROJECT: ${ONRECORD_UPSTREAM_PROJECT:-}
    ONRECORD_UPSTREAM_WORKSPACE: ${ONRECORD_UPSTREAM_WORKSPACE:-}
    ONRECORD_UPSTREAM_RESOURCE: ${ONRECORD_UPSTREAM_RESOURCE:-}
    ONRECORD_UPSTREAM_MODELS: ${ONRECORD_UPSTREAM_MODELS:-}
    ONRECORD_MACHINE_IDENTITY_TENANTS: ${ONRECORD_MACHINE_IDENTITY_TENANTS:-}
    ONRECORD_CORS_ORIGINS: ${ONRECORD_CORS_ORIGINS:-}
    ONRECORD_METRICS_HOST: 0.0.0.0 # The port is not published, so only this network reaches it.
    ONRECORD_METRICS_PORT: "9787"
  volumes:
    - keys:/data
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started

services:
  api:
    <<: *onrecord
    command: ["serve", "--host", "0.0.0.0", "--no-worker"]
    ports:
      - 127.0.0.1:8787:8787
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 20s

  worker:
    <<: *onrecord
    command: ["worker"]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: onrecord
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env, in letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on its socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "onrecord"]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # Live events are content. They stay off the disk, where an erasure could not reach them.
    command: ["redis-server", "--save", "", "--appendonly", "no", "--maxmemory", "512mb", "--maxmemory-policy", "volatile-ttl"]

volumes:
  keys:
  database:
