apiVersion: v2
name: tinybroker
description: A Kafka-compatible broker in Python, with real replication
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [kafka, schema-registry]
