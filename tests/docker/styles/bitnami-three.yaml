x-settings: &settings
  KAFKA_KRAFT_CLUSTER_ID: abcdefghijklmnopqrstuv
  KAFKA_CFG_PROCESS_ROLES: controller,broker
  KAFKA_CFG_CONTROLLER_QUORUM_VOTERS: 0@kafka-0:9093,1@kafka-1:9093,2@kafka-2:9093
  KAFKA_CFG_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CFG_LISTENERS: INTERNAL://:9092,CONTROLLER://:9093,EXTERNAL://:9094
  KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:SASL_PLAINTEXT,INTERNAL:PLAINTEXT,EXTERNAL:PLAINTEXT
  KAFKA_CFG_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL: PLAIN
  KAFKA_CONTROLLER_USER: controller
  KAFKA_CONTROLLER_PASSWORD: controller-secret
  KAFKA_CREATE_TOPICS: events:4:3

services:
  kafka-0:
    image: bitnami/kafka:3.9
    user: "1001"
    ports: ["127.0.0.1:${PORT_1}:9094"]
    volumes: ["kafka_0:/bitnami/kafka"]
    environment:
      <<: *settings
      KAFKA_CFG_NODE_ID: 0
      KAFKA_CFG_ADVERTISED_LISTENERS: INTERNAL://:9092,EXTERNAL://localhost:${PORT_1}
  kafka-1:
    image: bitnami/kafka:3.9
    user: "1001"
    ports: ["127.0.0.1:${PORT_2}:9094"]
    volumes: ["kafka_1:/bitnami/kafka"]
    environment:
      <<: *settings
      KAFKA_CFG_NODE_ID: 1
      KAFKA_CFG_ADVERTISED_LISTENERS: INTERNAL://:9092,EXTERNAL://localhost:${PORT_2}
  kafka-2:
    image: bitnami/kafka:3.9
    user: "1001"
    ports: ["127.0.0.1:${PORT_3}:9094"]
    volumes: ["kafka_2:/bitnami/kafka"]
    environment:
      <<: *settings
      KAFKA_CFG_NODE_ID: 2
      KAFKA_CFG_ADVERTISED_LISTENERS: INTERNAL://:9092,EXTERNAL://localhost:${PORT_3}

volumes:
  kafka_0:
  kafka_1:
  kafka_2:
