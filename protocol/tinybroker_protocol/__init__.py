"""Kafka's wire protocol and record format, without I/O. Internal to tinybroker."""
