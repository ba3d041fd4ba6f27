"""A row of the handlers' table."""

from enum import IntEnum

from tinybroker.handlers.needs import Needs
from tinybroker_protocol.api_keys import ApiKey


class Stage(IntEnum):
    """How far a node has started. A request waits for the stage that its API needs."""

    BOUND = 0  # it listens; of its services, only `membership` exists
    WIRED = 1  # it has an id and all its services, but may not have caught up
    READY = 2


class Api:
    """`name` is the handler's module, and with `_request` the module of the request.

    `needs` are the permissions that a client must have, which are checked in this order.
    """

    __slots__ = (
        "advertised",
        "concurrent",
        "key",
        "max_version",
        "min_version",
        "name",
        "needs",
        "stage",
    )

    def __init__(
        self,
        key: int,
        min_version: int,
        max_version: int,
        needs: Needs,
        *,
        name: str | None = None,
        advertised: bool = True,
        concurrent: bool = False,
        early: bool = False,
        stage: Stage = Stage.READY,
    ) -> None:
        self.key = int(key)
        self.min_version = min_version
        self.max_version = max_version
        self.name = name or ApiKey(key).name.lower()
        self.needs = needs
        self.advertised = advertised
        self.concurrent = concurrent
        self.stage = Stage.WIRED if early else stage

    @classmethod
    def private(
        cls,
        key: int,
        name: str,
        needs: Needs,
        *,
        version: int = 0,
        concurrent: bool = False,
        stage: Stage = Stage.WIRED,
    ) -> "Api":
        """An API between nodes, which clients are not told of."""
        return cls(
            key,
            version,
            version,
            needs,
            name=name,
            advertised=False,
            concurrent=concurrent,
            stage=stage,
        )

    @property
    def title(self) -> str:
        """Kafka's spelling: `OffsetCommit`."""
        return self.name.title().replace("_", "")
