"""Speed and memory, beside Apache Kafka in the same run. See docs/performance.md."""
