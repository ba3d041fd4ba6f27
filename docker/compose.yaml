# One node: localhost:9092 from the host, and kafka:9092 from other containers.
name: tinybroker

services:
  kafka:
    image: tinybroker:latest
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [BASE_IMAGE]
    ports: ["127.0.0.1:${PORT_1:-9092}:19092"]
    environment:
      KAFKA_LISTENERS: DOCKER://:9092,HOST://:19092
      KAFKA_ADVERTISED_LISTENERS: DOCKER://kafka:9092,HOST://127.0.0.1:${PORT_1:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: DOCKER:PLAINTEXT,HOST:PLAINTEXT
    volumes: ["data:/var/lib/kafka/data"]

volumes:
  data:
