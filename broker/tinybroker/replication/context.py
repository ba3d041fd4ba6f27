"""What all the replicas on one node share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks

if TYPE_CHECKING:
    from tinybroker.replication.leader import Leader


class Context(NamedTuple):
    node_id: int
    broker_epoch: int
    clock: Clock
    tasks: Tasks
    config: Callable[[], BrokerConfig]
    live_epoch: Callable[[int], int | None]  # a node's broker epoch; None if it is fenced
    submit: "Callable[[Leader], None]"  # takes a leader's new proposal to the controller
