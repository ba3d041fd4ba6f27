"""What all coordinators share: loading, writing, sweeping and replacing their shards."""
