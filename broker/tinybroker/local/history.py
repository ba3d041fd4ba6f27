"""The events that nodes send to the supervisor, and what it keeps of them."""

import logging
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from tinybroker.local.conditions import FaultRule
from tinybroker.local.diagnosis import ClientActivity
from tinybroker.local.faults import Fault, Request
from tinybroker.local.requests.script import Script, Sighting
from tinybroker.local.unaware import UnawareMembers

_MAX_REQUESTS = 10_000
_MAX_EVENTS = 1000


class ClusterHistory:
    """The latest requests, faults and crashes of a cluster. It changes on the supervisor's loop.

    A `key` is a node's name for one request, which no other request of the cluster has.
    """

    def __init__(
        self, on_ready: Callable[[int], None], on_end: Callable[[int, bool], None]
    ) -> None:
        self.activity = ClientActivity()
        self.faults: list[Fault] = []
        self.requests: OrderedDict[str, Request] = OrderedDict()
        self.script: Script | None = None  # it outlasts a reset
        self.timeline: deque[str] = deque(maxlen=_MAX_EVENTS)
        self.unaware = UnawareMembers()
        self.unreported_crashes: deque[str] = deque(maxlen=_MAX_EVENTS)
        self._on_ready = on_ready
        self._on_end = on_end

    def forget_activity(self) -> None:
        self.activity = ClientActivity()

    def clear(self) -> None:
        self.forget_activity()
        for each in (self.faults, self.timeline, self.requests):
            each.clear()

    def request_received(
        self, key: str, api: str, version: int, node_id: int, client_id: str, topics: list[str]
    ) -> None:
        self.requests[key] = Request(api, version, node_id, client_id, tuple(topics))
        self.activity.requested(client_id, api, topics)
        if api == "OffsetFetch":
            self.unaware.offsets_requested(client_id)
        if len(self.requests) > _MAX_REQUESTS:
            self.requests.popitem(last=False)

    def request_refused(self, key: str, errors: list[str]) -> None:
        if key in self.requests:
            request = self.requests[key] = self.requests[key]._replace(errors=tuple(errors))
            for error in errors:
                self.activity.refused(request.client_id, request.api, error)

    def schema_refused(self, subject: str, message: str) -> None:
        self.activity.schema_refused(subject, message)

    def topics_missing(self, topics: list[str], creates: bool) -> None:
        for topic in topics:
            self.activity.missed(topic, creates)

    def end_offsets_listed(self, client_id: str, offsets: list[tuple[str, int, int]]) -> None:
        for topic, partition, offset in offsets:
            self.activity.listed_end((client_id, topic, partition), offset)

    def offsets_fetched(self, client_id: str, offsets: list[tuple[str, int, int]]) -> None:
        for topic, partition, offset in offsets:
            self.activity.fetched((client_id, topic, partition), offset)

    def offsets_acquired(self, group: str, offsets: list[tuple[str, int, int]]) -> None:
        for topic, partition, offset in offsets:
            self.activity.acquired((group, topic, partition), offset)

    async def claim_fault(self, key: str, rule_ids: list[int]) -> int | None:
        """Count a hit on the oldest of these faults that has any left, and give its rule's id.

        It has an answer, since a fault's hits are counted over all nodes.
        """
        for fault in self.faults:
            if fault.active and fault._rule.id in rule_ids:
                fault._hits += 1
                if key in self.requests:
                    self.requests[key] = self.requests[key]._replace(fault=fault)
                return fault._rule.id
        return None

    async def request_held(self, key: str, sighting: Sighting) -> FaultRule | None:
        return None if self.script is None else await self.script.reached(key, Sighting(*sighting))

    async def response_held(self, key: str, errors: list[str]) -> None:
        if self.script is not None:
            await self.script.served(key, errors)

    def member_turned_out(self, group: str, member_id: str, by_commit: bool) -> None:
        self.unaware.heard(group, member_id, by_commit)

    async def may_be_unaware(self, client_id: str, first_fetch_at: float) -> bool:
        return self.unaware.may_have_sent(client_id, first_fetch_at)

    def node_ready(self, node_id: int) -> None:
        self.unaware.may_reconnect = True
        self._on_ready(node_id)

    def node_removed(self, node_id: int) -> None:
        self.timeline.append(f"node {node_id} was removed from the cluster")
        self._on_end(node_id, True)

    def node_crashed(self, node_id: int, details: str) -> None:
        self.timeline.append(f"node {node_id} crashed")
        self.unreported_crashes.append(f"node {node_id} crashed: {details}")
        self._on_end(node_id, False)

    def logged(self, fields: dict[str, Any]) -> None:
        record = logging.makeLogRecord(fields)
        logger = logging.getLogger(record.name)
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)

    EVENTS = (
        *(request_received, request_refused, topics_missing, end_offsets_listed, offsets_fetched),
        *(offsets_acquired, member_turned_out, may_be_unaware, request_held, response_held),
        *(schema_refused, claim_fault, node_ready, node_removed, node_crashed, logged),
    )
