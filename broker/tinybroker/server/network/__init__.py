"""Inbound connections: framing, ordering and back-pressure. Internal."""
