"""Answering Fetch requests, for followers and consumers alike."""
