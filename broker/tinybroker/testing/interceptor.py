"""Stands between a node's connections and its handlers, to note requests and apply faults."""

import asyncio
import itertools
import os
from collections.abc import Hashable, Iterator
from typing import Any

from tinybroker.client.channel import NODE_CLIENT_ID
from tinybroker.client.errors import error_name
from tinybroker.handlers.call import Call
from tinybroker.handlers.dispatch import Answer, Route
from tinybroker.testing import faults
from tinybroker.testing.link import Link
from tinybroker.testing.machine import Machine
from tinybroker.testing.observer import Observer
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import KafkaError

CLUSTER_CLIENT_ID = "tinybroker-cluster"
# The fields under which requests name topics, directly or further down.
TOPIC_LISTS = ("topics", "topic_data", "topic_names", "topic_partitions", "resources", "groups")

_TOPIC_RESOURCE = 2
_serial_numbers = itertools.count()


class Interceptor:
    def __init__(self, machine: Machine, observer: Link[Observer], node_id: int) -> None:
        self._machine = machine
        self._observer = observer
        self._node_id = node_id

    def __call__(self, route: Route, call: Call, request: Request[Any]) -> Answer:
        client_id = call.client_id
        if client_id == CLUSTER_CLIENT_ID or client_id.startswith(NODE_CLIENT_ID):
            return route.serve(call, request)
        api = route.api.title
        topics = tuple(dict.fromkeys(_topics(call, request)))
        key = (os.getpid(), next(_serial_numbers))
        seen = faults.Request(api, call.version, self._node_id, client_id, topics)
        self._observer.tell(Observer.saw, key, seen)
        rules = self._machine.conditions.rules
        if matching := [rule.id for rule in rules if rule.matches(api, client_id, topics)]:
            call.concurrent = False
            return self._serve_with_fault(route, call, request, key, matching)
        answer = route.serve(call, request)
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(lambda done: self._note_outcome(key, done))
        elif isinstance(answer, Message):
            self._note(key, answer)
        return answer

    async def _serve_with_fault(
        self, route: Route, call: Call, request: Request[Any], key: Hashable, matching: list[int]
    ) -> Message | None:
        rule = await self._observer.call(Observer.claim, key, matching)
        await self._machine.awake()
        if rule is not None and rule.error_code is not None:
            error = KafkaError(rule.error_code, "a test asked for this error")
            return self._note(key, route.refuse(request, call.version, error))
        if rule is not None and rule.delay_ms is not None:
            await call.services.ports.clock.sleep(rule.delay_ms)
        answer = route.serve(call, request)
        response = answer if answer is None or isinstance(answer, Message) else await answer
        if rule is not None and rule.delay_ms is None:
            call.connection.close()
            return None
        return self._note(key, response)

    def _note_outcome(self, key: Hashable, done: "asyncio.Future[Message | None]") -> None:
        if not done.cancelled() and done.exception() is None:
            self._note(key, done.result())

    def _note(self, key: Hashable, response: Message | None) -> Message | None:
        if response is not None and (codes := dict.fromkeys(_error_codes(response))):
            self._observer.tell(Observer.answered, key, tuple(map(error_name, codes)))
        return response


def _topics(call: Call, structure: object) -> Iterator[str]:
    for field in TOPIC_LISTS:
        for item in getattr(structure, field, None) or ():
            if field == "groups":
                yield from _topics(call, item)
            elif field == "resources":
                if item.resource_type == _TOPIC_RESOURCE:
                    yield item.resource_name
            elif name := _topic_name(call, item):
                yield name


def _topic_name(call: Call, item: object) -> str | None:
    if isinstance(item, str):
        return item
    for field in ("name", "topic", "topic_name"):
        if name := getattr(item, field, None):
            return str(name)
    topic = call.services.metadata.image.topics_by_id.get(getattr(item, "topic_id", b""))
    return None if topic is None else topic.name


def _error_codes(structure: Any) -> Iterator[int]:
    for field in structure.__slots__:
        value = getattr(structure, field)
        if field.endswith("error_code"):
            if value:
                yield value
        elif isinstance(value, list) and value and hasattr(value[0], "__slots__"):
            for item in value:
                yield from _error_codes(item)
