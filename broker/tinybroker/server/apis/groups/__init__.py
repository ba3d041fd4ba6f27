"""Consumer groups and their committed offsets."""

from typing import NamedTuple

from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.clock import Clock
from tinybroker.server.apis.addresses import AdvertisedAddresses
from tinybroker.server.apis.topic_creator import AutoTopicCreationManager


class GroupParts(NamedTuple):
    clock: Clock
    metadata: MetadataCache
    addresses: AdvertisedAddresses
    topic_creator: AutoTopicCreationManager
    groups: GroupCoordinator
