"""Settings, under Kafka's own names. Internal."""
