"""Everything that a node takes from the outside world. Internal.

A node reads time, disk, network and randomness through these ports only, and starts tasks and
threads through them only. So tests can pause it, cut its power or run it on virtual time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from tinybroker.ports.clock import Clock
from tinybroker.ports.disk import Disk
from tinybroker.ports.meter import Meter
from tinybroker.ports.network import Network
from tinybroker.ports.workers import Workers


class Ports(NamedTuple):
    clock: Clock
    disk: Disk
    network: Network
    workers: Workers
    random: Random
    meter: Meter | None = None

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Tell the meter how long the block took, if it succeeds. Not for a request's path."""
        started_s = self.clock.precise_s()
        yield
        if self.meter is not None:
            self.meter.took(activity, self.clock.precise_s() - started_s)
