"""What a row of the table of APIs can require of a client. `guards` enforces it."""

from typing import NamedTuple

from tinybroker.config.acl_terms import AclOperation, ResourceType


class Need(NamedTuple):
    """One permission, and the guard that enforces it: a module and a function in `guards`.

    The guard runs only if ACLs are on, or `always`. Without one, the handler enforces it.
    """

    guard: str
    operation: AclOperation
    resource: ResourceType
    asked: str = ""  # a field of the request
    answered: str = ""  # a list in the response
    unless: AclOperation | None = None  # on the cluster, it stands in for this need
    always: bool = False


Needs = tuple[Need, ...]

NOTHING: Needs = ()
BEING_A_NODE = (Need("nodes.node", AclOperation.CLUSTER_ACTION, ResourceType.CLUSTER, always=True),)


def cluster(operation: AclOperation) -> Needs:
    return (Need("common.whole", operation, ResourceType.CLUSTER),)


def named(operation: AclOperation, resource: ResourceType, asked: str) -> Needs:
    """On the one resource that a field names, or else the whole request is refused."""
    return (Need("common.whole", operation, resource, asked),)


def each(
    operation: AclOperation,
    resource: ResourceType,
    asked: str,
    answered: str = "",
    unless: AclOperation | None = None,
) -> Needs:
    """On each item of a list. Those that lack it are refused, and the rest are served."""
    return (Need("common.each", operation, resource, asked, answered or asked, unless),)


def listed(resource: ResourceType, answered: str, unless: AclOperation | None = None) -> Needs:
    """The response leaves out what the client may not describe."""
    return (Need("common.listed", AclOperation.DESCRIBE, resource, "", answered, unless),)


def by_handler(operation: AclOperation, resource: ResourceType) -> Needs:
    """On what a session holds, which the request does not name."""
    return (Need("", operation, resource),)


def special(
    guard: str, operation: AclOperation, resource: ResourceType, *, always: bool = False
) -> Needs:
    """The guard has rules of its own, in which this permission is the main one."""
    return (Need(guard, operation, resource, always=always),)
