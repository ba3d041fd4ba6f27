"""What a client may do, as the bit sets of "authorized operations" in responses."""

from tinybroker.config.acl_terms import AclOperation as Op

_OF_ANY = 1 << Op.DESCRIBE | 1 << Op.DESCRIBE_CONFIGS | 1 << Op.ALTER_CONFIGS
_ADMINISTER = _OF_ANY | 1 << Op.CREATE | 1 << Op.ALTER

TOPIC_OPERATIONS = _ADMINISTER | 1 << Op.READ | 1 << Op.WRITE | 1 << Op.DELETE
CLUSTER_OPERATIONS = _ADMINISTER | 1 << Op.CLUSTER_ACTION | 1 << Op.IDEMPOTENT_WRITE
GROUP_OPERATIONS = _OF_ANY | 1 << Op.READ | 1 << Op.DELETE
