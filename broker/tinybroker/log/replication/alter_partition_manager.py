"""Taking the leaders' ISR proposals to the controller."""

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tinybroker.log.replication.context import ReplicaContext
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker_protocol.errors import KafkaError

if TYPE_CHECKING:
    from tinybroker_protocol.messages import AlterPartitionRequest, AlterPartitionResponse

logger = logging.getLogger(__name__)

AskController = Callable[["AlterPartitionRequest", int], Awaitable["AlterPartitionResponse"]]

# For each leader, its partition epoch and the ISR to ask for.
_Batch = dict[LeaderPartition, tuple[int, tuple[int, ...]]]

_TIMEOUT_MS = 5000
_RETRY_MS = 100


class AlterPartitionManager:
    """Sends all that are waiting in one request, and one request at a time.

    Only the metadata ends a proposal. Even a refusal does not, since an earlier copy of the
    request may still be on its way. The leader then proposes the committed ISR instead: that
    moves the partition epoch, after which no copy can be accepted.
    """

    def __init__(self, context: ReplicaContext, ask: AskController) -> None:
        self._context = context
        self._ask = ask
        self._unsent: _Batch = {}
        self._sending = False

    def submit(self, leader: LeaderPartition) -> None:
        isr = leader.isr
        assert isr.proposal is not None
        self._unsent[leader] = (isr.state.partition_epoch, isr.proposal)
        if not self._sending:
            self._sending = True
            self._context.tasks.spawn(self._send_all())

    async def _send_all(self) -> None:
        while batch := self._take_current():
            _log_evictions(batch)
            try:
                response = await self._ask(self._request(batch), _TIMEOUT_MS)
            except KafkaError:
                again = batch
            else:
                accepted = {
                    (topic.topic_id, partition.partition_index)
                    for topic in response.topics
                    for partition in topic.partitions
                    if not partition.error_code
                }
                again = {
                    leader: (epoch, leader.isr.state.isr)
                    for leader, (epoch, _) in batch.items()
                    if (leader.log.topic_id, leader.partition) not in accepted
                }
            if again:
                self._unsent = again | self._unsent
                await self._context.clock.sleep(_RETRY_MS)
        self._sending = False

    def _take_current(self) -> _Batch:
        unsent, self._unsent = self._unsent, {}
        return {
            leader: (epoch, members)
            for leader, (epoch, members) in unsent.items()
            if leader.active and leader.isr.state.partition_epoch == epoch
        }

    def _request(self, batch: _Batch) -> "AlterPartitionRequest":
        from tinybroker_protocol.messages import alter_partition_request as message

        topics: dict[bytes, list[message.PartitionData]] = {}
        for leader, (partition_epoch, members) in batch.items():
            isr = leader.isr
            epochs = {self._context.node_id: self._context.broker_epoch, **isr.joining}
            topics.setdefault(leader.log.topic_id, []).append(
                message.PartitionData(
                    partition_index=leader.partition,
                    leader_epoch=leader.leader_epoch,
                    partition_epoch=partition_epoch,
                    new_isr_with_epochs=[
                        # For a follower that is in the ISR already, the partition epoch vouches.
                        message.BrokerState(broker_id=node, broker_epoch=epochs.get(node, -1))
                        for node in members
                    ],
                )
            )
        return message.AlterPartitionRequest(
            broker_id=self._context.node_id,
            broker_epoch=self._context.broker_epoch,
            topics=[message.TopicData(topic_id=t, partitions=p) for t, p in topics.items()],
        )


def _log_evictions(batch: _Batch) -> None:
    leaving: dict[tuple[int, bool], list[LeaderPartition]] = {}
    for leader, (_, members) in batch.items():
        for node in leader.isr.state.isr:
            if node not in members:
                follower = leader.isr.followers.get(node)
                is_full = follower is None or not follower.has_room
                leaving.setdefault((node, is_full), []).append(leader)
    for (node, is_full), (first, *others) in leaving.items():
        logger.info(
            "Node %d %s, so it is to leave the ISR of %s-%d%s",
            node,
            "cannot write to its disk" if is_full else "lags beyond replica.lag.time.max.ms",
            first.log.topic,
            first.partition,
            f" and {len(others)} more" if others else "",
        )
