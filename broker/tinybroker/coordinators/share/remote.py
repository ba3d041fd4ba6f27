"""What share groups ask of other nodes: a group's coordinator, and its partitions' leaders."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.groups.share import progress
from tinybroker.coordinators.groups.state import TOPIC
from tinybroker.coordinators.runtime import high_watermarks
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.transactions.leaders import CALL_TIMEOUT_MS, broker_pool
from tinybroker.log.replication.leader_partition import FindLeader
from tinybroker.ports.slices import Paced
from tinybroker.rpc.channel import Unreachable
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import ShareStateRequest, ShareStateResponse


class SharePeers:
    """Sends each question to the node that can answer it, which may be this one."""

    def __init__(self, host: CoordinatorHost, groups: GroupCoordinator, leader: FindLeader) -> None:
        self._metadata = host.metadata
        self._groups = groups
        self._leader = leader
        self._pool = broker_pool(host.dialer, host.metadata)

    async def ask_coordinator(self, request: ShareStateRequest) -> ShareStateResponse:
        """One attempt. Raises `KafkaError`."""
        index = self._groups.runtime.index_for(request.group_id)
        node_id = self._metadata.image.topics[TOPIC.name].partitions[index].leader
        if node_id == self._metadata.node_id:
            return await self._groups.change(request.group_id, partial(progress.exchange, request))
        try:
            response = await self._pool.channel(node_id).call(request, CALL_TIMEOUT_MS)
        except Unreachable as error:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, str(error)) from None
        if response.error_code:
            raise KafkaError(response.error_code, response.error_message)
        return response

    async def end_offsets(self, wanted: Iterable[tuple[str, int]]) -> dict[tuple[str, int], int]:
        """The high watermarks of those partitions whose leaders answer."""
        ends = {}
        elsewhere: dict[int, list[tuple[str, int]]] = {}
        async for name, index in Paced(wanted):
            state = self._metadata.image.find_partition(name, index)
            if state and state.leader != self._metadata.node_id:
                elsewhere.setdefault(state.leader, []).append((name, index))
                continue
            with suppress(KafkaError):
                if (leader := self._leader(name, index, -1)).knows_latest_offset():
                    ends[name, index] = leader.high_watermark
        for node_id, partitions in elsewhere.items():
            request = high_watermarks.request_for(partitions)
            with suppress(Unreachable):
                response = await self._pool.channel(node_id).call(request, CALL_TIMEOUT_MS)
                ends |= high_watermarks.found_in(response)
        return ends
