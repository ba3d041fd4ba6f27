# The test puts key stores that keytool made, and their passwords, in ./secrets.
services:
  kafka:
    image: confluentinc/cp-kafka:7.9.0
    ports: ["127.0.0.1:${PORT_1}:9094"]
    volumes: ["./secrets:/etc/kafka/secrets:ro"]
    read_only: true
    environment:
      CLUSTER_ID: q1Sh-9_ISia_zwGINzRvyQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: SSL://:9092,CONTROLLER://:9093,SASL_SSL://:9094
      KAFKA_ADVERTISED_LISTENERS: SSL://kafka:9092,SASL_SSL://localhost:${PORT_1}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:SSL,
      KAFKA_INTER_BROKER_LISTENER_NAME: SSL
      KAFKA_SSL_KEYSTORE_FILENAME: node.jks
      KAFKA_SSL_KEYSTORE_CREDENTIALS: store-password
      KAFKA_SSL_KEY_CREDENTIALS: key-password
      KAFKA_SSL_TRUSTSTORE_FILENAME: trust.jks
      KAFKA_SSL_TRUSTSTORE_CREDENTIALS: store-password
      KAFKA_SSL_CLIENT_AUTH: required
      KAFKA_SSL_ENABLED_PROTOCOLS: TLSv1.2,TLSv1.1,TLSv1
      KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: ""
      KAFKA_SASL_ENABLED_MECHANISMS: SCRAM-SHA-512
      KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___512_SASL_JAAS_CONFIG: |
        org.apache.kafka.common.security.scram.ScramLoginModule \
          required;
      KAFKA_AUTHORIZER_CLASS_NAME: kafka.security.authorizer.AclAuthorizer
      KAFKA_SUPER_USERS: User:CN=node
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: 2000
      KAFKA_SECURITY_PROTOCOL: SSL
      KAFKA_TOPIC_USERS: users

  init:
    image: confluentinc/cp-kafka:7.9.0
    depends_on: [kafka]
    volumes: ["./secrets:/etc/kafka/secrets:ro"]
    entrypoint: [/bin/bash, -ec]
    command:
      - |
        cat > /tmp/admin <<END
        security.protocol=SSL
        ssl.protocol=TLSv1.2
        ssl.keystore.type=PKCS12
        ssl.keystore.location=/etc/kafka/secrets/node.p12
        ssl.keystore.password=$$(cat /etc/kafka/secrets/store-password)
        ssl.truststore.location=/etc/kafka/secrets/trust.jks
        END
        at="--bootstrap-server kafka:9092"
        admin="$$at --command-config /tmp/admin"
        kafka-topics $$admin --create --topic users
        kafka-configs $$admin --alter --entity-type users --entity-name app \
          --add-config 'SCRAM-SHA-512=[password=app-secret]'
        kafka-acls $$admin --add --allow-principal User:app --consumer --topic users --group '*'
        echo 1:ada | kafka-console-producer $$at --producer.config /tmp/admin --topic users \
          --property parse.key=true --property key.separator=:
        kafka-console-consumer $$at --consumer.config /tmp/admin --topic users --group check \
          --from-beginning --max-messages 1
        kafka-consumer-groups $$admin --describe --group check
        sleep infinity
    healthcheck:
      disable: true
