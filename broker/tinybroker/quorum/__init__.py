"""Pull-based Raft for the metadata log."""
