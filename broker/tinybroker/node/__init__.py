"""Wiring of one node, and ownership of its tasks. Internal."""
