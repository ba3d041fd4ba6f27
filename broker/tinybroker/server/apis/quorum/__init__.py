"""What an operator asks about the quorum. It is answered even without a controller."""

from typing import NamedTuple

from tinybroker.controller.link import ControllerLink
from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Dialer


class QuorumParts(NamedTuple):
    cluster_id: str
    clock: Clock
    tasks: Tasks
    dialer: Dialer
    metadata: MetadataCache
    quorum: Quorum
    controller: ControllerLink
