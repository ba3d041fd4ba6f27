"""Kafka's wire protocol and record format, without I/O. Internal to tinybroker."""

from tinybroker_protocol import compiled as compiled
