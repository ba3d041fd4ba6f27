"""What a local cluster adds to the schema registry. It is loaded by the first call."""
