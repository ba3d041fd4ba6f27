"""What a connection opens with. It is served from the start, before the node has an id."""

from collections.abc import Callable
from typing import NamedTuple

from tinybroker.controller.raft.discovery import Hello


class HandshakeParts(NamedTuple):
    identity: Callable[[], tuple[str, int]]  # the cluster's id and the node's, or "" and -1
    hello: Callable[[Hello, bool], Hello]  # with whether the caller expects a member here
