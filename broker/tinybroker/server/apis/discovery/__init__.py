"""How a client finds the nodes, the topics and their leaders."""

from typing import NamedTuple

from tinybroker.metadata.cache import MetadataCache
from tinybroker.server.apis.addresses import AdvertisedAddresses
from tinybroker.server.apis.shared_results import SharedResults
from tinybroker.server.apis.topic_creator import AutoTopicCreationManager
from tinybroker_protocol.messages.metadata_response import MetadataResponseTopic


class DiscoveryParts(NamedTuple):
    cluster_id: str
    metadata: MetadataCache
    addresses: AdvertisedAddresses
    topic_creator: AutoTopicCreationManager
    all_topics: SharedResults[list[MetadataResponseTopic]]
