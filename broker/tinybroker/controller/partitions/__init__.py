"""Who leads each partition, who is in sync, and where its replicas live."""
