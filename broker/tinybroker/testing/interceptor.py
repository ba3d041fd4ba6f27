"""Stands between a node's connections and its handlers, to note requests and apply faults."""

import asyncio
import itertools
import os
from collections.abc import Hashable, Iterator
from typing import Any

from tinybroker.client.channel import NODE_CLIENT_ID
from tinybroker.client.errors import error_name
from tinybroker.client.topics import LATEST
from tinybroker.handlers.call import Call
from tinybroker.handlers.dispatch import Answer, Route
from tinybroker.handlers.first_batches import note_refusals
from tinybroker.testing import faults
from tinybroker.testing.clues import Reading
from tinybroker.testing.link import Link
from tinybroker.testing.machine import Machine
from tinybroker.testing.observer import Observer
from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.fetch_request import FetchRequest
from tinybroker_protocol.messages.list_offsets_request import ListOffsetsRequest
from tinybroker_protocol.messages.list_offsets_response import ListOffsetsResponse
from tinybroker_protocol.messages.metadata_request import MetadataRequest
from tinybroker_protocol.messages.produce_request import ProduceRequest
from tinybroker_protocol.messages.produce_response import ProduceResponse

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
        if isinstance(request, MetadataRequest):
            self._note_absent(call, request)
        if client_id == CLUSTER_CLIENT_ID or client_id.startswith(NODE_CLIENT_ID):
            return route.serve(call, request)
        api = route.api.title
        topics = tuple(dict.fromkeys(_topics(call, request)))
        key = (os.getpid(), next(_serial_numbers))
        seen = faults.Request(api, call.version, self._node_id, client_id, topics)
        self._observer.tell(Observer.saw, key, seen)
        if isinstance(request, FetchRequest):
            self._observer.tell(Observer.fetched, _fetch_offsets(call, request))
        rules = self._machine.conditions.rules
        if matching := [rule.id for rule in rules if rule.matches(api, client_id, topics)]:
            call.concurrent = False
            return self._serve_with_fault(route, call, request, key, matching)
        answer = route.serve(call, request)
        if isinstance(answer, asyncio.Future):
            answer.add_done_callback(lambda done: self._note_outcome(key, call, request, done))
        elif isinstance(answer, Message):
            self._note(key, call, request, answer)
        return answer

    async def _serve_with_fault(
        self, route: Route, call: Call, request: Request[Any], key: Hashable, matching: list[int]
    ) -> Message | None:
        rule = await self._observer.call(Observer.claim, key, matching)
        await self._machine.awake()
        if rule is not None and rule.error_code is not None:
            error = KafkaError(rule.error_code, "a test asked for this error")
            refusal = route.refuse(request, call.version, error)
            if isinstance(request, ProduceRequest) and isinstance(refusal, ProduceResponse):
                note_refusals(call, request, refusal)
            return self._note(key, call, request, refusal)
        if rule is not None and rule.delay_ms is not None:
            await call.services.ports.clock.sleep(rule.delay_ms)
        answer = route.serve(call, request)
        response = answer if answer is None or isinstance(answer, Message) else await answer
        if rule is not None and rule.delay_ms is None:
            call.connection.close()
            return None
        return self._note(key, call, request, response)

    def _note_absent(self, call: Call, request: MetadataRequest) -> None:
        known = call.services.metadata.image.topics
        if absent := [t.name for t in request.topics or () if t.name and t.name not in known]:
            allowed = call.services.config().auto_create_topics_enable
            creates = allowed and request.allow_auto_topic_creation
            self._observer.tell(Observer.missed, absent, creates)

    def _note_outcome(
        self, key: Hashable, call: Call, request: Message, done: "asyncio.Future[Message | None]"
    ) -> None:
        if not done.cancelled() and done.exception() is None:
            self._note(key, call, request, done.result())

    def _note(
        self, key: Hashable, call: Call, request: Message, response: Message | None
    ) -> Message | None:
        if isinstance(request, ListOffsetsRequest) and isinstance(response, ListOffsetsResponse):
            self._observer.tell(Observer.ended, _end_offsets(call, request, response))
        if response is not None and (codes := dict.fromkeys(_error_codes(response))):
            self._observer.tell(Observer.answered, key, tuple(map(error_name, codes)))
        return response


def _fetch_offsets(call: Call, request: FetchRequest) -> dict[Reading, int]:
    return {
        (call.client_id, name, each.partition): each.fetch_offset
        for topic in request.topics
        if (name := _topic_name(call, topic))
        for each in topic.partitions
    }


def _end_offsets(
    call: Call, request: ListOffsetsRequest, response: ListOffsetsResponse
) -> dict[Reading, int]:
    latest = {
        (topic.name, each.partition_index)
        for topic in request.topics
        for each in topic.partitions
        if each.timestamp == LATEST
    }
    return {
        (call.client_id, topic.name, each.partition_index): each.offset
        for topic in response.topics
        for each in topic.partitions
        if (topic.name, each.partition_index) in latest
    }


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
