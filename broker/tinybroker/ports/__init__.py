"""Everything that a node takes from the outside world. Internal.

A node reads time, disk, network and randomness through these ports only, and starts tasks and
threads through them only. So tests can pause it, cut its power or run it on virtual time.
"""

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
