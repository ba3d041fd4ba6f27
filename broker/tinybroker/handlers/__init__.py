"""One module for each Kafka API, and the table that lists them. Internal."""
