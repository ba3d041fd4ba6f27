"""Which nodes belong to the cluster, which are alive, and which vote."""
