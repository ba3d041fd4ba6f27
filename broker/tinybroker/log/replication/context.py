"""What all the replicas on one node share."""

from collections.abc import Callable

from tinybroker.config.broker import BrokerConfig
from tinybroker.log.replication.throttle import ReplicationThrottle
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks


class ReplicaContext:
    """Who this node is, in one broker epoch, and what its leaders and followers run on."""

    def __init__(
        self,
        node_id: int,
        broker_epoch: int,
        clock: Clock,
        tasks: Tasks,
        config: Callable[[], BrokerConfig],
        live_epoch: Callable[[int], int | None],
    ) -> None:
        """`live_epoch` gives a node's broker epoch, or None if it is fenced."""
        self.node_id = node_id
        self.broker_epoch = broker_epoch
        self.clock = clock
        self.tasks = tasks
        self.config = config
        self.live_epoch = live_epoch
        self.leader_throttle = ReplicationThrottle(
            lambda: config().leader_replication_throttled_rate, clock, tasks, config
        )
        self.follower_throttle = ReplicationThrottle(
            lambda: config().follower_replication_throttled_rate, clock, tasks, config
        )
