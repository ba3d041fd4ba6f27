services:
  kafka:
    image: bitnami/kafka:3.9
    ports: ["127.0.0.1:${PORT_1}:9094"]
    volumes: ["kafka_data:/bitnami"]
    environment:
      - ALLOW_PLAINTEXT_LISTENER=yes
      - KAFKA_ENABLE_KRAFT=yes
      - KAFKA_CFG_NODE_ID=0
      - KAFKA_CFG_PROCESS_ROLES=controller,broker
      - KAFKA_CFG_CONTROLLER_QUORUM_VOTERS=0@kafka:9093
      - KAFKA_CFG_CONTROLLER_LISTENER_NAMES=CONTROLLER
      - KAFKA_CFG_LISTENERS=PLAINTEXT://:9092,CONTROLLER://:9093,CLIENT://:9094
      - KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://:9092,CLIENT://localhost:${PORT_1}
      - KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,CLIENT:SASL_PLAINTEXT
      - KAFKA_CFG_INTER_BROKER_LISTENER_NAME=PLAINTEXT
      - KAFKA_CLIENT_LISTENER_NAME=CLIENT
      - KAFKA_CLIENT_USERS=ada,grace
      - KAFKA_CLIENT_PASSWORDS=first,second
    healthcheck:
      test: [CMD, kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 1s
      retries: 60

volumes:
  kafka_data:
