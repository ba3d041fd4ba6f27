"""Everything that a node takes from the outside world. Internal.

A node reads time, disk, network and randomness through these ports only, and starts tasks and
threads through them only. So tests can pause it, cut its power or run it on virtual time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import tinybroker_protocol.compiled  # noqa: F401

if TYPE_CHECKING:  # a client command needs `native`, and no asyncio
    from random import Random

    from tinybroker.ports.clock import Clock
    from tinybroker.ports.disk import Disk
    from tinybroker.ports.meter import Meter
    from tinybroker.ports.network import Network
    from tinybroker.ports.workers import Workers


class Ports(NamedTuple):
    clock: "Clock"
    disk: "Disk"
    network: "Network"
    workers: "Workers"
    random: "Random"
    meter: "Meter | None" = None
    has_room: Callable[[str], bool] = lambda folder: True  # for more records, in a log's folder

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Tell the meter how long the block took, if it succeeds. Not for a request's path."""
        started_s = self.clock.precise_s()
        yield
        if self.meter is not None:
            self.meter.took(activity, self.clock.precise_s() - started_s)
