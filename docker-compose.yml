# A grid on one machine: a contact node and four peers. docs/deploying.md has more.
#
#   docker compose up -d
#   docker compose exec peer1 potluck find

x-image: &image
  image: ${POTLUCK_IMAGE:-potluck:local}
  pull_policy: never

x-node: &node
  <<: *image
  init: true
  restart: unless-stopped
  depends_on:
    secret:
      condition: service_completed_successfully
  healthcheck:
    test: ["CMD", "potluck", "status"]
    interval: 5s
    timeout: 5s
    start_period: 30s

x-peer: &peer
  <<: *node
  environment:
    POTLUCK_GRID__SECRET_FILE: /grid/grid.secret
    POTLUCK_GRID__CONTACTS: contact:7450
    # The peers lend only to each other, so a laptop's battery is no reason to stop.
    POTLUCK_LEND__ON_BATTERY: "true"

services:
  # Builds the image, makes the grid secret on the first start, and exits.
  secret:
    <<: *image
    build:
      context: .
      # Passed on from the environment, where set.
      args: [RUST_IMAGE, RUNTIME_IMAGE]
    entrypoint: ["sh", "-c", "test -s /grid/grid.secret || potluck init --home /grid"]
    command: []
    network_mode: none
    volumes: ["grid:/grid"]

  contact:
    <<: *node
    hostname: contact
    environment:
      POTLUCK_GRID__SECRET_FILE: /grid/grid.secret
      POTLUCK_NODE__ROLE: contact
    volumes: ["grid:/grid:ro", "contact:/node"]

  peer1:
    <<: *peer
    hostname: peer1
    volumes: ["grid:/grid:ro", "peer1:/node"]

  peer2:
    <<: *peer
    hostname: peer2
    volumes: ["grid:/grid:ro", "peer2:/node"]

  peer3:
    <<: *peer
    hostname: peer3
    volumes: ["grid:/grid:ro", "peer3:/node"]

  peer4:
    <<: *peer
    hostname: peer4
    volumes: ["grid:/grid:ro", "peer4:/node"]

volumes:
  grid:
  contact:
  peer1:
  peer2:
  peer3:
  peer4:
