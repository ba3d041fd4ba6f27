"""The coordinators that a node runs.

To add one, implement `Coordinator` and list it in `COORDINATORS`. Its topic is then internal, is
created on first use and found by FindCoordinator, and its shards are loaded, swept and replaced.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.internal_topics import protected
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.runtime.runtime import Coordinator, CoordinatorHost
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator

C = TypeVar("C", bound=Coordinator[Any])

# In the order of sweeping and replacing: the end of a transaction changes the groups' offsets.
COORDINATORS: tuple[type[Coordinator[Any]], ...] = (
    TransactionCoordinator,
    GroupCoordinator,
    SchemaCoordinator,
)

INTERNAL_TOPICS = {kind.TOPIC.name: kind.TOPIC for kind in COORDINATORS}


def is_internal(name: str) -> bool:
    return name in INTERNAL_TOPICS


def holds_user_data(name: str) -> bool:
    """Without a user's topic, those of groups and transactions hold no offset and no record."""
    return name not in INTERNAL_TOPICS or INTERNAL_TOPICS[name].holds_user_data


def overrides_in_force(
    broker: BrokerConfig, name: str, stored: Mapping[str, str]
) -> Mapping[str, str]:
    """A topic's own settings. No user's setting can break an internal topic."""
    return protected(broker, stored) if is_internal(name) else stored


class CoordinatorRegistry:
    """One node's coordinators. Iterate over it for what all have in common."""

    def __init__(self, host: CoordinatorHost) -> None:
        self._by_kind = {kind: kind(host) for kind in COORDINATORS}

    def __getitem__(self, kind: type[C]) -> C:
        return cast(C, self._by_kind[kind])

    def __iter__(self) -> Iterator[Coordinator[Any]]:
        return iter(self._by_kind.values())
