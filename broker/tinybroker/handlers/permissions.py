"""What a client may do, as the bit sets of "authorized operations" in responses."""

_READ, _WRITE, _CREATE, _DELETE, _ALTER, _DESCRIBE = (1 << bit for bit in range(3, 9))
_CLUSTER_ACTION, _DESCRIBE_CONFIGS, _ALTER_CONFIGS, _IDEMPOTENT_WRITE = (
    1 << bit for bit in range(9, 13)
)
_ADMINISTER = _CREATE | _ALTER | _DESCRIBE | _DESCRIBE_CONFIGS | _ALTER_CONFIGS

TOPIC_OPERATIONS = _ADMINISTER | _READ | _WRITE | _DELETE
CLUSTER_OPERATIONS = _ADMINISTER | _CLUSTER_ACTION | _IDEMPOTENT_WRITE
