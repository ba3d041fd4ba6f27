"""Metrics and health checks over HTTP. Loaded only where they are asked for. Internal."""
