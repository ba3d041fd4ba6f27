"""Reading and deleting the records of the partitions on this node."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tinybroker.log.fetch.fetch_session_cache import FetchSessionCache
from tinybroker.log.replication.replica_manager import ReplicaManager
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis.addresses import AdvertisedAddresses

if TYPE_CHECKING:
    from tinybroker.server.security.fetch_authorizer import FetchAuthorizer
    from tinybroker.server.security.session import AuthenticationSession


class RecordParts(NamedTuple):
    tasks: Tasks
    metadata: MetadataCache
    replicas: ReplicaManager
    fetch_sessions: FetchSessionCache
    addresses: AdvertisedAddresses
    fetch_authorizer: "Callable[[AuthenticationSession | None], FetchAuthorizer] | None"
