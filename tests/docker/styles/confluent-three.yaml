x-settings: &settings
  CLUSTER_ID: q1Sh-9_ISia_zwGINzRvyQ
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:29093,2@kafka-2:29093,3@kafka-3:29093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,INTERNAL:SASL_PLAINTEXT,EXTERNAL:SASL_PLAINTEXT
  KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
  KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
  KAFKA_OPTS: -Djava.security.auth.login.config=/etc/kafka/secrets/jaas.conf
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

x-node: &node
  image: confluentinc/cp-kafka:7.9.0
  volumes:
    - ./jaas.conf:/etc/kafka/secrets/jaas.conf:ro
    - ./admin.properties:/etc/kafka/admin.properties:ro

services:
  kafka-1:
    <<: *node
    hostname: kafka-1
    ports: ["127.0.0.1:${PORT_1}:9092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_LISTENERS: INTERNAL://kafka-1:29092,CONTROLLER://kafka-1:29093,EXTERNAL://0.0.0.0:9092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka-1:29092,EXTERNAL://localhost:${PORT_1}
  kafka-2:
    <<: *node
    hostname: kafka-2
    ports: ["127.0.0.1:${PORT_2}:9092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_LISTENERS: INTERNAL://kafka-2:29092,CONTROLLER://kafka-2:29093,EXTERNAL://0.0.0.0:9092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka-2:29092,EXTERNAL://localhost:${PORT_2}
  kafka-3:
    <<: *node
    hostname: kafka-3
    ports: ["127.0.0.1:${PORT_3}:9092"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_LISTENERS: INTERNAL://kafka-3:29092,CONTROLLER://kafka-3:29093,EXTERNAL://0.0.0.0:9092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka-3:29092,EXTERNAL://localhost:${PORT_3}
