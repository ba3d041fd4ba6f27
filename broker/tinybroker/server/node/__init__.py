"""Where a node's parts are built, connected, started and stopped. Begin at `broker_server`."""
