"""Finding out how complete the logs of leaderless partitions are."""

from tinybroker.controller.activation import Activation
from tinybroker.controller.operation import ReplicaLogEnd
from tinybroker.controller.partitions.recovery import known_positions, usable
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import PartitionKey
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker_protocol.messages.node_state_request import AskedLog, NodeStateRequest

_RETRY_MS = 50


class LogEndQuery:
    """Asks each live replica of a leaderless partition where its log ends.

    A node answers only once it has applied the loss of the leader, so it fetches no more and
    the answer stays true until the next election or the node's next restart.
    """

    def __init__(self, activation: Activation, dialer: Dialer) -> None:
        self._activation = activation
        self._dialer = dialer
        self._asking: dict[int, None] = {}
        activation.subscribe(self._on_change)

    def _on_change(self, _: MetadataDelta) -> None:
        for node in self._unknown():
            if node not in self._asking:
                self._asking[node] = None
                self._activation.spawn(self._ask(node))

    def _unknown(self) -> dict[int, dict[PartitionKey, int]]:
        """By node, the partitions to ask about, each with its leader epoch."""
        context = self._activation.state.context()
        unknown: dict[int, dict[PartitionKey, int]] = {}
        for key in context.positions:
            state = context.image.topics_by_id[key[0]].partitions[key[1]]
            if nodes := usable(context.image, state):
                known = known_positions(context, key, state)
                for node in nodes:
                    if node not in known:
                        unknown.setdefault(node, {})[key] = state.leader_epoch
        return unknown

    async def _ask(self, node: int) -> None:
        while epochs := self._unknown().get(node):
            answered = await self._positions(node, epochs)
            leaderless = self._activation.state.leaderless
            keys = [key for key in answered if key in leaderless]
            for key in keys:
                leaderless[key][node] = answered[key]
            if keys:
                self._activation.write([], keys)
            if len(answered) < len(epochs):
                await self._activation.clock.sleep(_RETRY_MS)
        del self._asking[node]

    async def _positions(
        self, node: int, leader_epochs: dict[PartitionKey, int]
    ) -> dict[PartitionKey, ReplicaLogEnd]:
        activation = self._activation
        broker = activation.image.brokers[node]
        request = NodeStateRequest(
            offset=activation.image.offset,
            max_wait_ms=activation.config.broker_session_timeout_ms,
            logs=[AskedLog(topic_id=topic_id, index=index) for topic_id, index in leader_epochs],
        )
        try:
            state = await self._dialer.call_once(broker.address, request, 2 * request.max_wait_ms)
        except Unreachable:
            return {}
        if (state.node_id, state.broker_epoch) != (node, broker.epoch):
            return {}
        return {
            key: ReplicaLogEnd(
                log.last_epoch,
                log.end_offset,
                broker.epoch,
                leader_epochs[key],
                tuple((each.epoch, each.start_offset) for each in log.epochs),
                log.high_watermark,
            )
            for log in state.logs
            if (key := (log.topic_id, log.index)) in leader_epochs
        }
