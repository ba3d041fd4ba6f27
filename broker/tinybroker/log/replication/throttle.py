"""The limit on how fast one node sends, or takes, the records of replicas that are catching up."""

from collections.abc import Callable

from tinybroker.config.broker import BrokerConfig
from tinybroker.log.sampled_rate import RateWindows, SampledRate
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks


def is_listed(replicas: frozenset[str], partition: int, node_id: int) -> bool:
    """Whether one of a topic's two lists of throttled replicas has this one."""
    return "*" in replicas or f"{partition}:{node_id}" in replicas


class ReplicationThrottle:
    """One direction's rate; Kafka's `ReplicationQuotaManager`.

    The bytes of every listed replica count. But one that is in sync is never held back, since
    writes wait for it.
    """

    def __init__(
        self,
        rate: Callable[[], int],
        clock: Clock,
        tasks: Tasks,
        config: Callable[[], BrokerConfig],
    ) -> None:
        self._allowed_rate = rate
        self._clock = clock
        self._tasks = tasks
        self._config = config
        self._rate = SampledRate()
        self._waiting: dict[object, Callable[[], object]] = {}

    def record(self, size: int) -> None:
        self._rate.record(size, self._clock.monotonic_ms(), self._windows())

    def most_bytes(self) -> int:
        """For one partition in one fetch, so that the copy advances in even steps."""
        return self._limit() * self._windows().size_ms // 1000

    def holds_back(self, replica: object, retry: Callable[[], object]) -> bool:
        """Whether the rate is exceeded. If so, the replica's latest `retry` is called later.

        That is within one window, so that a change of the settings soon takes effect.
        """
        windows = self._windows()
        excess_ms = self._rate.excess_ms(self._limit(), self._clock.monotonic_ms(), windows)
        if excess_ms:
            if not self._waiting:
                self._tasks.later(min(excess_ms + 1, windows.size_ms), self._release)
            self._waiting[replica] = retry
        return excess_ms > 0

    def _release(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for retry in waiting.values():
            retry()

    def _limit(self) -> int:
        return max(1, self._allowed_rate())

    def _windows(self) -> RateWindows:
        config = self._config()
        size_ms = 1000 * config.replication_quota_window_size_seconds
        return RateWindows(config.replication_quota_window_num, size_ms)
