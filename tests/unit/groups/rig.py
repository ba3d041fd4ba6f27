"""The group coordinator behind its handlers, on one partition whose log the test controls."""

import re
from importlib import import_module
from types import SimpleNamespace

from tests.support import groups
from tests.support.coordination import Bench, MemoryLog
from tinybroker.config.topic_names import OFFSETS_TOPIC
from tinybroker.groups.coordinator import GroupCoordinator
from tinybroker.metadata.records import RemoveTopicRecord, encode
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.describe_groups_request import DescribeGroupsRequest
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest

GROUP = "app"
DAY_MS = 86_400_000


class Rig(Bench):
    def __init__(self, settings=None):
        super().__init__({"offsets.retention.check.interval.ms": DAY_MS, **(settings or {})})
        self.add_topic(OFFSETS_TOPIC)
        self.log = MemoryLog()
        self.groups = GroupCoordinator(self.ports, self.tasks, self.metadata, lambda: self.config)
        self.groups.runtime.elected(self.log)
        self.services = SimpleNamespace(
            ports=self.ports, metadata=self.metadata, groups=self.groups, config=lambda: self.config
        )
        self.finish(self._start())

    def send(self, request):
        """The task that gives the response, which may not be done yet."""
        return self.begin(self._serve(request))

    def call(self, request):
        return self.send(request).result()

    def error(self, request):
        return ErrorCode(self.call(request).error_code)

    def fail_over(self, *, compact=False):
        self.groups.runtime.resigned(0)
        self.log.change_leader()
        if compact:
            self.log.compact()
        self.groups.runtime.elected(self.log)
        while not self.groups.runtime.loaded_shards():
            self.settle()
        self.settle()

    def delete_topic(self, topic):
        record = encode(RemoveTopicRecord(topic_id=topic.id))
        self.metadata.apply([record], self.metadata.image.offset + 1)

    def join(self, protocols=None, **fields):
        """A new classic member's JoinGroup, as a task."""
        member_id = ""
        if "group_instance_id" not in fields:
            member_id = self.call(groups.join_request(GROUP, "", protocols, **fields)).member_id
        return self.send(groups.join_request(GROUP, member_id, protocols, **fields))

    def stable(self, count=1, protocols=None, **fields):
        """The JoinGroup responses of a stable classic group, the leader first."""
        members = []
        for _ in range(count):
            newcomer = self.join(protocols, **fields)
            joins = [
                self.send(groups.join_request(GROUP, member.member_id, protocols, **fields))
                for member in members
            ]
            members = [task.result() for task in (*joins, newcomer)]
            shares = {member.member_id: member.member_id.encode() for member in members}
            for member in members:
                self.call(groups.sync_request(GROUP, member, shares))
        return members

    def classic(self):
        return self.call(DescribeGroupsRequest(groups=[GROUP])).groups[0]

    def modern(self):
        return self.call(ConsumerGroupDescribeRequest(group_ids=[GROUP])).groups[0]

    def listed(self):
        return {g.group_id: g.group_state for g in self.call(ListGroupsRequest()).groups}

    def commit(self, topic, offsets, *member, **fields):
        response = self.call(groups.commit_request(GROUP, topic, offsets, *member, **fields))
        return ErrorCode(response.topics[0].partitions[0].error_code)

    def offsets(self):
        """All committed offsets, by topic and partition."""
        topics = self.call(groups.fetch_offsets_request(GROUP)).groups[0].topics
        names = {topic.id: name for name, topic in self.metadata.image.topics.items()}
        return {
            (names[t.topic_id], p.partition_index): p.committed_offset
            for t in topics
            for p in t.partitions
        }

    async def _start(self):
        self.groups.start()

    async def _serve(self, request):
        name = re.sub("(?<!^)(?=[A-Z])", "_", type(request).__name__.removesuffix("Request"))
        handler = import_module(f"tinybroker.handlers.{name.lower()}")
        call = SimpleNamespace(
            services=self.services,
            version=request.MAX_VERSION,
            client_id="c",
            client_host="h",
            connection=SimpleNamespace(session=None),
        )
        try:
            return await handler.handle(call, request)
        except KafkaError as error:
            return handler.refuse(request, call.version, error)


class Consumer:
    """A member of the consumer protocol that does as it is told, one heartbeat at a time."""

    def __init__(self, rig, member_id, topics=None, **fields):
        self.id = member_id
        self.epoch = 0
        self.owned = {}
        self._rig = rig
        self._fields = {"subscribed_topic_names": topics, **fields}

    def beat(self, **changes):
        self._fields |= changes
        fields = {"rebalance_timeout_ms": groups.REBALANCE_TIMEOUT_MS, **self._fields}
        request = groups.consumer_heartbeat_request(
            GROUP, self.id, self.epoch, self.owned, **fields
        )
        response = self._rig.call(request)
        if response.error_code in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH):
            self.epoch, self.owned = 0, {}
        elif not response.error_code:
            self.epoch, self.owned = response.member_epoch, groups.assigned_in(response)
        return ErrorCode(response.error_code)

    def leave(self, epoch=-1):
        self.owned = {}
        instance_id = self._fields.get("instance_id")
        request = groups.consumer_heartbeat_request(GROUP, self.id, epoch, instance_id=instance_id)
        return self._rig.error(request)

    @property
    def partitions(self):
        return {(topic_id, n) for topic_id, indexes in self.owned.items() for n in indexes}


def converge(*consumers):
    for _ in range(4):
        for consumer in consumers:
            consumer.beat()
