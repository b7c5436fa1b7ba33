# A cluster of three primaries and three replicas on 127.0.0.1:7001-7006.
#
#   docker compose -f docker/compose.yaml up --build --wait
#   REDIS_URL=redis://127.0.0.1:7001 make demo
#   docker compose -f docker/compose.yaml down
#
# It has no password, so it is published on loopback only. BASE_IMAGE chooses
# the Debian image, and SERVER_PACKAGE=valkey-server runs Valkey.

x-node: &node
  build:
    context: .
    args:
      BASE_IMAGE: ${BASE_IMAGE:-debian:trixie-slim}
      SERVER_PACKAGE: ${SERVER_PACKAGE:-redis-server}
  healthcheck:
    test: ["CMD", "cluster-health"]
    interval: 2s
    timeout: 2s
    retries: 3
    start_period: 30s

services:
  node1:
    <<: *node
    environment: {PORT: "7001"}
    ports: ["127.0.0.1:7001:7001"]
  node2:
    <<: *node
    environment: {PORT: "7002"}
    ports: ["127.0.0.1:7002:7002"]
  node3:
    <<: *node
    environment: {PORT: "7003"}
    ports: ["127.0.0.1:7003:7003"]
  node4:
    <<: *node
    environment: {PORT: "7004"}
    ports: ["127.0.0.1:7004:7004"]
  node5:
    <<: *node
    environment: {PORT: "7005"}
    ports: ["127.0.0.1:7005:7005"]
  node6:
    <<: *node
    environment:
      PORT: "7006"
      MEMBERS: node1:7001 node2:7002 node3:7003 node4:7004 node5:7005 node6:7006
    ports: ["127.0.0.1:7006:7006"]
    depends_on: [node1, node2, node3, node4, node5]
