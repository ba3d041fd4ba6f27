"""What the nodes report to their cluster. It lives in the test's process, on the cluster's loop."""

import logging
from collections import deque
from collections.abc import Callable, Hashable

from tinybroker.testing.clues import Clues, Reading
from tinybroker.testing.conditions import Rule
from tinybroker.testing.faults import Fault, Request

MAX_REQUESTS = 10_000
_MAX_EVENTS = 1000


class Observer:
    def __init__(
        self, on_ready: Callable[[int], None], on_end: Callable[[int, bool], None]
    ) -> None:
        self.clues = Clues()
        self.faults: list[Fault] = []
        self.events: deque[str] = deque(maxlen=_MAX_EVENTS)
        self.crashes: deque[str] = deque(maxlen=_MAX_EVENTS)
        self.unreported: deque[str] = deque(maxlen=_MAX_EVENTS)
        self._requests: dict[Hashable, Request] = {}
        self._order: deque[Hashable] = deque()
        self._on_ready = on_ready
        self._on_end = on_end

    @property
    def requests(self) -> list[Request]:
        return list(self._requests.values())

    def forget_clues(self) -> None:
        self.clues = Clues()

    def clear(self) -> None:
        self.forget_clues()
        for each in (self.faults, self.events, self.crashes, self._requests, self._order):
            each.clear()

    def saw(self, key: Hashable, request: Request) -> None:
        self._requests[key] = request
        self._order.append(key)
        self.clues.requested(request.client_id, request.api)
        if len(self._order) > MAX_REQUESTS:
            del self._requests[self._order.popleft()]

    def answered(self, key: Hashable, errors: tuple[str, ...]) -> None:
        if key in self._requests:
            request = self._requests[key] = self._requests[key]._replace(errors=errors)
            for error in errors:
                self.clues.refused(request.client_id, request.api, error)

    def missed(self, topics: list[str], creates: bool) -> None:
        for topic in topics:
            self.clues.missed(topic, creates)

    def ended(self, offsets: dict[Reading, int]) -> None:
        for reading, offset in offsets.items():
            self.clues.ended(reading, offset)

    def fetched(self, offsets: dict[Reading, int]) -> None:
        for reading, offset in offsets.items():
            self.clues.fetched(reading, offset)

    async def claim(self, key: Hashable, rule_ids: list[int]) -> Rule | None:
        """Count a hit on the oldest of these faults that has any left, for all nodes at once."""
        for fault in self.faults:
            if fault.active and fault._rule.id in rule_ids:
                fault._hits += 1
                if key in self._requests:
                    self._requests[key] = self._requests[key]._replace(fault=fault)
                return fault._rule
        return None

    def ready(self, node_id: int) -> None:
        self._on_ready(node_id)

    def removed(self, node_id: int) -> None:
        self.events.append(f"node {node_id} was removed from the cluster")
        self._on_end(node_id, True)

    def crashed(self, node_id: int, details: str) -> None:
        report = f"node {node_id} crashed: {details}"
        self.events.append(f"node {node_id} crashed")
        self.crashes.append(report)
        self.unreported.append(report)
        self._on_end(node_id, False)

    def logged(self, record: logging.LogRecord) -> None:
        logger = logging.getLogger(record.name)
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)
