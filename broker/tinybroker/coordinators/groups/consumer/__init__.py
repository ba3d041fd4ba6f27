"""The consumer group protocol of KIP-848, in which the coordinator assigns."""
