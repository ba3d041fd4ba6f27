"""`Cluster`: real nodes for tests, with faults on cue. Internal."""
