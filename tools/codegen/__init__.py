"""Writes `tinybroker_protocol.messages` from Kafka's schemas and our own."""
