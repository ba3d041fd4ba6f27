"""Names for the topics and groups of tests that share a broker."""

import uuid


def unique_name(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"
