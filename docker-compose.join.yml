# One node on this host, in a grid that already exists. docs/deploying.md has more.
#
#   docker compose -f docker-compose.join.yml run --rm node join TOKEN
#   docker compose -f docker-compose.join.yml up -d

services:
  node:
    image: ${POTLUCK_IMAGE:-potluck:local}
    pull_policy: never
    build:
      context: .
      args: [RUST_IMAGE, RUNTIME_IMAGE]
    extends:
      file: docker-compose.access.yml
      service: ${POTLUCK_CONTAINERS:-projects}
    init: true
    restart: unless-stopped
    # The node has the host's name and addresses, so peers can dial it, and the dashboard is on its loopback.
    network_mode: host
    volumes: ["node:/node"]
    healthcheck:
      test: ["CMD", "potluck", "status"]
      interval: 30s

volumes:
  node:
