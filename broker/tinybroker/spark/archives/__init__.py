"""What an archive stores: its state, the log by which that is committed, and its columns."""
