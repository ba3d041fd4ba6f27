"""Partitions on disk: segments, indexes, recovery, retention and compaction. Internal."""
