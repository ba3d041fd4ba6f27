"""Stand-ins for the scripts of Kafka's images, with their usual options and their output."""
