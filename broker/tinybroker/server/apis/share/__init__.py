"""Share groups: their members, their records and acknowledgements, and their offsets."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, cast

from tinybroker.controller.raft.driver import Quorum
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.groups.share.records import FORMAT_LEVEL
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.log.replication.leader_partition import FindLeader
from tinybroker.server.apis.addresses import AdvertisedAddresses
from tinybroker.server.apis.upgrades import require_format_level
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError

if TYPE_CHECKING:
    from tinybroker.coordinators.share.manager import SharePartitionManager
    from tinybroker.coordinators.share.remote import SharePeers
    from tinybroker.server.security.fetch_authorizer import FetchAuthorizer
    from tinybroker.server.security.session import AuthenticationSession


class ShareParts:
    """The leader's side of share groups is loaded and built on first use."""

    def __init__(
        self,
        host: CoordinatorHost,
        quorum: Quorum,
        groups: GroupCoordinator,
        find_leader: FindLeader,
        addresses: AdvertisedAddresses,
        authorizer: "Callable[[AuthenticationSession | None], FetchAuthorizer] | None",
    ) -> None:
        self.metadata = host.metadata
        self.groups = groups
        self.addresses = addresses
        self._host = host
        self._quorum = quorum
        self._find_leader = find_leader
        self._authorizer = authorizer

    @cached_property
    def peers(self) -> "SharePeers":
        from tinybroker.coordinators.share.remote import SharePeers

        return SharePeers(self._host, self.groups, self._find_leader)

    @cached_property
    def manager(self) -> "SharePartitionManager":
        from tinybroker.coordinators.share.manager import SharePartitionManager

        return SharePartitionManager(self._host, self.peers.ask_coordinator)

    def readable_leaders(self, context: RequestContext) -> FindLeader:
        """Finds only the partitions that this client may read."""
        if self._authorizer is None:
            return self._find_leader
        authorizer = self._authorizer(context.connection.session)
        return cast(FindLeader, authorizer.guard(self._find_leader, False))

    async def require_upgraded_nodes(self, group_id: str) -> None:
        """Before a group may be created. An older coordinator would not know its records."""
        if group_id in (await self.groups.runtime.shard_for(group_id)).state.groups:
            return
        try:
            await require_format_level(
                FORMAT_LEVEL, "share groups", self.metadata, self._quorum, self._host.dialer
            )
        except KafkaError as error:  # clients retry this one, and so outlast the upgrade
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, error.message) from None

    async def catch_up(self) -> None:
        if "manager" in vars(self):
            await self.manager.catch_up()
