"""What the `interceptor` reads from a request: its `contents`, and `sightings` for a `script`."""
