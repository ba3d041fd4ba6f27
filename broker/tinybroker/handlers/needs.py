"""What a row of the handlers' table can require of a client. `guards` enforces it."""

from typing import NamedTuple

from tinybroker.config.acl_terms import Operation, ResourceType


class Need(NamedTuple):
    """`guard` is a module and a function in `guards`. It runs only if ACLs are on, or `always`."""

    guard: str
    operation: Operation
    resource: ResourceType
    asked: str = ""  # a field of the request
    answered: str = ""  # a list in the response
    unless: Operation | None = None  # on the cluster, it stands in for this need
    always: bool = False


Needs = tuple[Need, ...]

NOTHING: Needs = ()
BEING_A_NODE = (Need("nodes.node", Operation.CLUSTER_ACTION, ResourceType.CLUSTER, always=True),)


def cluster(operation: Operation) -> Needs:
    return (Need("common.whole", operation, ResourceType.CLUSTER),)


def named(operation: Operation, resource: ResourceType, asked: str) -> Needs:
    """On the one resource that a field names, or else the whole request is refused."""
    return (Need("common.whole", operation, resource, asked),)


def each(
    operation: Operation,
    resource: ResourceType,
    asked: str,
    answered: str = "",
    unless: Operation | None = None,
) -> Needs:
    """On each item of a list. Those that lack it are refused, and the rest are served."""
    return (Need("common.each", operation, resource, asked, answered or asked, unless),)


def listed(resource: ResourceType, answered: str, unless: Operation | None = None) -> Needs:
    """The response leaves out what the client may not describe."""
    return (Need("common.listed", Operation.DESCRIBE, resource, "", answered, unless),)


def special(
    guard: str, operation: Operation, resource: ResourceType, *, always: bool = False
) -> Needs:
    """The guard has rules of its own, in which this permission is the main one."""
    return (Need(guard, operation, resource, always=always),)
