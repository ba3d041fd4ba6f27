"""A bound on the producers that a node's partitions remember."""

from collections.abc import Callable

from tinybroker.config.broker import BrokerConfig
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.ports.clock import Clock
from tinybroker_protocol.errors import ErrorCode, KafkaError

RECOUNT_MS = 1000


class ProducerIdLimit:
    """Counts those that it admits. Replication and expiry show in the next count of all logs."""

    def __init__(self, clock: Clock, store: LogManager, config: Callable[[], BrokerConfig]) -> None:
        self._clock = clock
        self._store = store
        self._config = config
        self._count = 0
        self._recount_ms = 0

    def admit(self) -> None:
        """Call this before a partition takes a batch of a producer that it does not know."""
        if (now_ms := self._clock.monotonic_ms()) >= self._recount_ms:
            self._recount_ms = now_ms + RECOUNT_MS
            self._count = sum(len(log.producer_state.by_id) for log in self._store.logs())
        if self._count >= (limit := self._config().max_producer_ids):
            raise KafkaError(
                ErrorCode.POLICY_VIOLATION,
                f"This node's partitions remember {limit} producers, which is max.producer.ids."
                " Reuse producers, or lower producer.id.expiration.ms.",
            )
        self._count += 1
