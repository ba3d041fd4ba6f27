"""Client quotas: the APIs that keep them, and in `throttling` the stage that enforces them."""

from typing import NamedTuple

from tinybroker.controller.link import ControllerLink
from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import MetadataCache
from tinybroker.rpc.channel import Dialer


class QuotaParts(NamedTuple):
    metadata: MetadataCache
    quorum: Quorum
    dialer: Dialer
    controller: ControllerLink
