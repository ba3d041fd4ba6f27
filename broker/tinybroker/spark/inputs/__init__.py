"""Cuts users' files into blocks, and turns a block into records. Nothing here needs Spark."""
