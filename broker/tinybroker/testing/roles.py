"""Finding the node that has a role. One that is down, paused or isolated is waited out."""

from tinybroker.client import topics
from tinybroker.errors import BrokerError, check
from tinybroker.local import node_commands, operations
from tinybroker.local.local_node import LocalNode
from tinybroker.testing.node import Node
from tinybroker.testing.running import Progress, RunningCluster
from tinybroker_protocol.errors import ErrorCode, KafkaError


def leader(cluster: RunningCluster, topic: str, partition: int) -> Node:
    topics.check_name(topic)
    topics.check_range("partition", partition, 0)
    session = cluster.session

    def attempt() -> Node:
        session.forget_metadata()
        return _in_reach(cluster, session.leader(topic, partition).port)

    return session.retry(f"find the leader of partition {partition} of {topic!r}", attempt)


def coordinator(cluster: RunningCluster, group: str) -> Node:
    topics.check_text("group", group)
    return cluster.session.retry(
        f"find the coordinator of group {group!r}",
        lambda: _in_reach(cluster, cluster.session.coordinator(group)[1].port),
    )


def controller(cluster: RunningCluster) -> Node:
    def find() -> Progress[list[LocalNode]]:
        found = cluster.supervisor.run(operations.active_controllers(cluster.supervisor))
        return len(found) == 1, found, "none was elected"

    (found,) = cluster.wait("a controller", find, cluster.session.timeout)
    return cluster.public_node(found)


def rebalance(cluster: RunningCluster, group: str) -> None:
    """Ask the group's coordinator for it, and its successor if that has just lost the role."""
    topics.check_text("group", group)
    what = f"rebalance group {group!r}"

    def attempt() -> None:
        node = coordinator(cluster, group)._local
        try:
            cluster.supervisor.run(node.call(node_commands.rebalance, group), what)
        except KafkaError as error:
            check(error.code, what, error.message)

    cluster.session.retry(what, attempt)
    cluster.note_change(f"group {group!r} was made to rebalance")


def _in_reach(cluster: RunningCluster, port: int) -> Node:
    cluster.supervisor.require_owner()
    nodes = (each for each in cluster.supervisor.nodes if not each.removed)
    node = cluster.public_node(next(each for each in nodes if each.address.port == port))
    if not node._local.connected:
        raise BrokerError(ErrorCode.LEADER_NOT_AVAILABLE, f"it is still {node!r}")
    return node
