# Three nodes: localhost:9092 to 9094 from the host, and kafka-1:9092 and so on from other
# containers. For more, add `--scale extra=N` to `up`.
name: tinybroker-cluster

x-node: &node
  image: tinybroker:latest
  pull_policy: never

x-settings: &settings
  # A cluster is founded only when all three answer and are empty, so a lost volume founds no other.
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:9092,2@kafka-2:9092,3@kafka-3:9092
  KAFKA_LISTENERS: DOCKER://:9092,HOST://:19092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: DOCKER:PLAINTEXT,HOST:PLAINTEXT

services:
  kafka-1:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [BASE_IMAGE]
    ports: ["127.0.0.1:${PORT_1:-9092}:19092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: DOCKER://kafka-1:9092,HOST://127.0.0.1:${PORT_1:-9092}
    volumes: ["kafka-1:/var/lib/kafka/data"]

  kafka-2:
    <<: *node
    ports: ["127.0.0.1:${PORT_2:-9093}:19092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: DOCKER://kafka-2:9092,HOST://127.0.0.1:${PORT_2:-9093}
    volumes: ["kafka-2:/var/lib/kafka/data"]

  kafka-3:
    <<: *node
    ports: ["127.0.0.1:${PORT_3:-9094}:19092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: DOCKER://kafka-3:9092,HOST://127.0.0.1:${PORT_3:-9094}
    volumes: ["kafka-3:/var/lib/kafka/data"]

  # These publish no port: the host reaches them at their own addresses, which needs Linux.
  extra:
    <<: *node
    scale: 0
    environment:
      <<: *settings
      KAFKA_PROCESS_ROLES: broker
      TINYBROKER_NODE_IDS: 4-99
    volumes: ["extra:/var/lib/kafka/data"]

volumes:
  kafka-1:
  kafka-2:
  kafka-3:
  extra:
