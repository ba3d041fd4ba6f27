"""Reads users' files as a stream of records. Nothing here needs Spark."""
