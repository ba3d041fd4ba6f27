"""Finding out how complete the logs of leaderless partitions are."""

from tinybroker.client.channel import Unreachable
from tinybroker.controller.operation import Position
from tinybroker.controller.peers import ask_once
from tinybroker.controller.recovery import known_positions, usable
from tinybroker.controller.term import Term
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import PartitionKey
from tinybroker_protocol.messages.node_state_request import AskedLog, NodeStateRequest

_RETRY_MS = 50


class Survey:
    """Asks each live replica of a leaderless partition where its log ends.

    A node answers only once it has applied the loss of the leader, so it fetches no more and
    the answer stays true until the next election or the node's next restart.
    """

    def __init__(self, term: Term) -> None:
        self._term = term
        self._asking: dict[int, None] = {}
        term.subscribe(self._on_change)

    def _on_change(self, _: Delta) -> None:
        for node in self._unknown():
            if node not in self._asking:
                self._asking[node] = None
                self._term.spawn(self._ask(node))

    def _unknown(self) -> dict[int, dict[PartitionKey, int]]:
        """By node, the partitions to ask about, each with its leader epoch."""
        context = self._term.state.context()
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
            leaderless = self._term.state.leaderless
            keys = [key for key in answered if key in leaderless]
            for key in keys:
                leaderless[key][node] = answered[key]
            if keys:
                self._term.write([], keys)
            if len(answered) < len(epochs):
                await self._term.clock.sleep(_RETRY_MS)
        del self._asking[node]

    async def _positions(
        self, node: int, leader_epochs: dict[PartitionKey, int]
    ) -> dict[PartitionKey, Position]:
        term = self._term
        broker = term.image.brokers[node]
        request = NodeStateRequest(
            offset=term.image.offset,
            max_wait_ms=term.config.broker_session_timeout_ms,
            logs=[AskedLog(topic_id=topic_id, index=index) for topic_id, index in leader_epochs],
        )
        try:
            state = await ask_once(term.dialer, broker.address, request, 2 * request.max_wait_ms)
        except Unreachable:
            return {}
        if (state.node_id, state.broker_epoch) != (node, broker.epoch):
            return {}
        return {
            key: Position(
                log.last_epoch,
                log.end_offset,
                broker.epoch,
                leader_epochs[key],
                tuple((each.epoch, each.start_offset) for each in log.epochs),
            )
            for log in state.logs
            if (key := (log.topic_id, log.index)) in leader_epochs
        }
