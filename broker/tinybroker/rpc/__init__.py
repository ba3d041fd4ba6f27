"""Outbound connections: from one node to another, and the TLS and SASL of any caller."""

import tinybroker_protocol.compiled  # noqa: F401
