"""Layer 1: one ordered log, held by a leader and its in-sync replicas."""

import tinybroker_protocol.compiled  # noqa: F401
