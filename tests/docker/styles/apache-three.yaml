x-common: &common
  CLUSTER_ID: 4L6g3nShT-eMCtK--X86sw
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@controller-1:9093,2@controller-2:9093,3@controller-3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT

x-controller: &controller
  <<: *common
  KAFKA_PROCESS_ROLES: controller
  KAFKA_LISTENERS: CONTROLLER://:9093

x-broker: &broker
  <<: *common
  KAFKA_PROCESS_ROLES: broker
  KAFKA_LISTENERS: PLAINTEXT://:19092,PLAINTEXT_HOST://:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT
  KAFKA_NUM_PARTITIONS: 3
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3

services:
  controller-1:
    image: apache/kafka:4.0.0
    environment:
      <<: *controller
      KAFKA_NODE_ID: 1
  controller-2:
    image: apache/kafka:4.0.0
    environment:
      <<: *controller
      KAFKA_NODE_ID: 2
  controller-3:
    image: apache/kafka:4.0.0
    environment:
      <<: *controller
      KAFKA_NODE_ID: 3
  broker-1:
    image: apache/kafka:4.0.0
    depends_on: [controller-1, controller-2, controller-3]
    ports: ["127.0.0.1:${PORT_1}:9092"]
    environment:
      <<: *broker
      KAFKA_NODE_ID: 4
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://broker-1:19092,PLAINTEXT_HOST://localhost:${PORT_1}
  broker-2:
    image: apache/kafka:4.0.0
    depends_on: [controller-1, controller-2, controller-3]
    ports: ["127.0.0.1:${PORT_2}:9092"]
    environment:
      <<: *broker
      KAFKA_NODE_ID: 5
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://broker-2:19092,PLAINTEXT_HOST://localhost:${PORT_2}
  broker-3:
    image: apache/kafka:4.0.0
    depends_on: [controller-1, controller-2, controller-3]
    ports: ["127.0.0.1:${PORT_3}:9092"]
    environment:
      <<: *broker
      KAFKA_NODE_ID: 6
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://broker-3:19092,PLAINTEXT_HOST://localhost:${PORT_3}
