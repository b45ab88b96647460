# A grid on one machine: a contact node and four peers. docs/deploying.md has more.
#
#   docker compose up -d
#   docker compose exec peer1 potluck status    # prints the dashboard's address

x-image: &image
  image: ${POTLUCK_IMAGE:-potluck:local}
  pull_policy: never

x-node: &node
  <<: *image
  init: true
  restart: unless-stopped
  # Once the grid has been closed, a node that has no list of members gets one by the invitation.
  entrypoint:
    - sh
    - -ec
    - |
      test -z "$$0" || test -e /node/members || potluck join "$$0"
      exec potluck "$$@"
    - ${POTLUCK_INVITATION:-}
  command: [node]
  depends_on:
    secret:
      condition: service_completed_successfully
  healthcheck:
    test: ["CMD", "potluck", "status"]
    interval: 5s
    timeout: 30s
    start_period: 30s

x-peer: &peer
  <<: *node
  extends:
    file: docker-compose.access.yml
    service: ${POTLUCK_CONTAINERS:-projects}
  environment: &peer-settings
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
      POTLUCK_NODE__ADVERTISE: contact:7450
    volumes: ["grid:/grid:ro", "contact:/node"]

  peer1:
    <<: *peer
    hostname: peer1
    environment:
      <<: *peer-settings
      POTLUCK_HTTP__LISTEN: 0.0.0.0:7451
    ports: ["${POTLUCK_DASHBOARD:-127.0.0.1:7451}:7451"]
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

  # Any number of further peers: docker compose up -d --scale peer=6
  peer:
    <<: *peer
    deploy:
      replicas: 0
    volumes: ["grid:/grid:ro", "/node"]

  # Runs a job on the files of the host's current folder, as that folder's owner:
  #   docker compose run --rm client run gzip ::: *.txt
  client:
    <<: *image
    profiles: [client]
    init: true
    user: root
    working_dir: /work
    entrypoint:
      - sh
      - -ec
      - |
        POTLUCK_GRID__SECRET=$$(cat /grid/grid.secret)
        export POTLUCK_GRID__SECRET
        test -z "$$0" || test -e /client/members || potluck --home /client join --name client "$$0" >&2
        test ! -e /client/members || install -D -m 600 -o "$$(stat -c %u .)" -t /tmp/node /client/node.key /client/members
        test ! -e /tmp/node || chown "$$(stat -c %u .)" /tmp/node
        exec setpriv --reuid "$$(stat -c %u .)" --regid "$$(stat -c %g .)" --clear-groups potluck "$$@"
      - ${POTLUCK_INVITATION:-}
    environment:
      HOME: /tmp
      POTLUCK_HOME: /tmp/node
      POTLUCK_GRID__CONTACTS: contact:7450
      POTLUCK_RESOURCES__CPUS: "0"
    volumes: ["grid:/grid:ro", "client:/client", "${PWD:-.}:/work"]

volumes:
  grid:
  contact:
  client:
  peer1:
  peer2:
  peer3:
  peer4:
