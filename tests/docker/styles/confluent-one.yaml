# There is no KAFKA_LISTENERS, which this image derives.
services:
  kafka:
    image: confluentinc/cp-kafka:7.4.0
    ports: ["127.0.0.1:${PORT_1}:${PORT_1}"]
    environment:
      KAFKA_BROKER_ID: 1
      KAFKA_ZOOKEEPER_CONNECT: zookeeper:2181
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:29092,PLAINTEXT_HOST://localhost:${PORT_1}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_CONFLUENT_SUPPORT_METRICS_ENABLE: "false"
      KAFKA_HEAP_OPTS: -Xmx512m
      KAFKA_JMX_PORT: 9101
      KAFKA_LOG4J_LOGGERS: kafka.controller=WARN
    healthcheck:
      test: nc -z localhost 29092 || exit 1
      interval: 1s
      retries: 60

  topics:
    image: confluentinc/cp-kafka:7.4.0
    depends_on: [kafka]
    entrypoint: [/bin/bash, -ec]
    command:
      - |
        cub kafka-ready -b kafka:29092 1 60
        kafka-topics --bootstrap-server kafka:29092 --create --if-not-exists --topic payments \
          --partitions 3 --replication-factor 1
        sleep infinity
    healthcheck:
      disable: true
