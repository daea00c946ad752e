# Postgres and a relay. "--profile cluster" adds a second node, and a proxy before both.
# The two secrets have no defaults: docs/getting-started.md shows how to make them.
name: gapless

x-database: &database
  GAPLESS_DATABASE_URL: postgres://app@postgres:5432/app
  # Outside the URL, where some characters would need escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?put a random one in .env, as docs/getting-started.md shows}

x-node: &node
  build: .
  command: [serve]
  environment:
    <<: *database
    GAPLESS_JWT_SECRET: ${GAPLESS_JWT_SECRET:?put a random one in .env, as docs/getting-started.md shows}
    GAPLESS_ALLOW_ORIGIN: ${GAPLESS_ALLOW_ORIGIN:-}
    GAPLESS_RETENTION: ${GAPLESS_RETENTION:-}
    GAPLESS_LISTEN: ":7480"
    GAPLESS_ADMIN_LISTEN: ":7481"
    GAPLESS_CONSOLE: "true"
    GAPLESS_LOG_FORMAT: json
  depends_on:
    migrate: { condition: service_completed_successfully }
  healthcheck:
    # Docker may set http_proxy in every container, and BusyBox's wget ignores no_proxy.
    test: [CMD, wget, -Y, "off", -q, -O, "-", "http://127.0.0.1:7481/readyz"]
    interval: 5s
    timeout: 3s
  read_only: true
  restart: unless-stopped

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: app
      POSTGRES_DB: app
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens on its socket alone.
      test: [CMD, pg_isready, -d, "postgres://app@127.0.0.1:5432/app"]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

  migrate:
    build: .
    command: [migrate, up]
    environment: *database
    depends_on:
      postgres: { condition: service_healthy }

  relay:
    <<: *node
    ports:
      - 127.0.0.1:7480:7480
      - 127.0.0.1:7481:7481

  relay2:
    <<: *node
    profiles: [cluster]
    ports:
      - 127.0.0.1:7482:7481

  proxy:
    image: nginx:stable-alpine
    profiles: [cluster]
    user: nginx
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    ports:
      - 127.0.0.1:7490:7490
    # nginx looks up the nodes' addresses only when it starts.
    depends_on:
      relay: { condition: service_healthy, restart: true }
      relay2: { condition: service_healthy, restart: true }
    restart: unless-stopped

volumes:
  postgres:
