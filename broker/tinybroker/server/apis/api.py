"""A row of the table of APIs."""

from typing import NamedTuple

from tinybroker.server.apis.needs import Needs


class Api(NamedTuple):
    """One API that is served. `name` is its handler's module, and with `_request` its request's.

    `needs` are the permissions that a client must have, which are checked in this order.
    A connection's `concurrent` requests may be in progress together.
    """

    key: int
    name: str
    min_version: int
    max_version: int
    needs: Needs
    advertised: bool
    concurrent: bool

    @property
    def title(self) -> str:
        """Kafka's spelling: `OffsetCommit`."""
        return self.name.title().replace("_", "")
