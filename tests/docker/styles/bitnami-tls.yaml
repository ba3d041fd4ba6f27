# The test puts key stores that keytool made, and their passwords, in ./secrets.
services:
  kafka:
    image: bitnami/kafka:3.9
    ports: ["127.0.0.1:${PORT_1}:9094"]
    entrypoint: [/opt/bitnami/scripts/kafka/entrypoint.sh]
    command: [/opt/bitnami/scripts/kafka/run.sh]
    volumes:
      - ./secrets/node.p12:/opt/bitnami/kafka/config/certs/kafka.keystore.jks:ro
      - ./secrets/trust.p12:/opt/bitnami/kafka/config/certs/kafka.truststore.jks:ro
      - ./secrets/store-password:/run/secrets/store-password:ro
      - ./jaas.conf:/opt/bitnami/kafka/config/kafka_jaas.conf:ro
    environment:
      - KAFKA_CFG_NODE_ID=0
      - KAFKA_CFG_PROCESS_ROLES=controller,broker
      - KAFKA_CFG_CONTROLLER_QUORUM_VOTERS=0@kafka:9093
      - KAFKA_CFG_CONTROLLER_LISTENER_NAMES=CONTROLLER
      - KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://:9092,CONTROLLER://:9093,SASL_SSL://:9094
      - KAFKA_CFG_ADVERTISED_LISTENERS=SASL_PLAINTEXT://kafka:9092,SASL_SSL://localhost:${PORT_1}
      - KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
      - KAFKA_CFG_INTER_BROKER_LISTENER_NAME=SASL_PLAINTEXT
      - KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL=PLAIN
      - KAFKA_CFG_LISTENER_NAME_SASL_PLAINTEXT_SASL_ENABLED_MECHANISMS=PLAIN
      - KAFKA_CFG_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM=
      - KAFKA_TLS_TYPE=JKS
      - KAFKA_CERTIFICATE_PASSWORD_FILE=/run/secrets/store-password
