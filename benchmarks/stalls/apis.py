"""Each API that clients are told of, at a usual size and at ten times that.

The size is the number of partitions, topics, groups, transactions, ACLs, users or quotas that a
request names. An API that names one thing is asked that many times at once. ACLs are on,
and the client is a super user.
"""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks import topics
from benchmarks.run import Row, Run
from benchmarks.stalls import stage as staging
from benchmarks.stalls.disk import delete_records_request
from benchmarks.stalls.stage import CALM, TIMEOUT_MS, TURN, UPSETS, WAIT, Stage, succeeded
from tests.support import groups, quotas, share, transactions
from tests.support.samples import sample
from tests.support.security import acl, acl_filter, upsertion
from tests.support.topics import (
    Topic,
    creatable,
    fetch_request,
    list_offsets_request,
    produce_request,
)
from tinybroker.server.apis.table import APIS
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import alter_configs_request as whole
from tinybroker_protocol.messages import alter_partition_reassignments_request as reassigning
from tinybroker_protocol.messages import incremental_alter_configs_request as incremental
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter
from tinybroker_protocol.messages.describe_configs_request import DescribeConfigsResource
from tinybroker_protocol.messages.describe_quorum_request import PartitionData, TopicData

USUAL_SIZE = 200
_USUAL_TURN = "... at the usual size"
_CONNECTIONS = 50
_JOIN_WITHOUT_ID = 3
_BY_NAME = {api.name: api for api in APIS}


def apis(run: Run) -> Iterator[Row]:
    sizes, failure = [], None
    for size in USUAL_SIZE, 10 * USUAL_SIZE:
        with Stage.running(run, staging.WITH_ACLS) as stage:
            tour = ApiTour(stage, size)
            sizes.append(tour.figures)
            try:
                tour.run()
            except (AssertionError, OSError) as error:  # what came before is still worth telling
                failure = error
    usual, large = sizes
    for api in sorted((api for api in APIS if api.advertised), key=lambda api: api.title):
        both = usual[api.key] + large[api.key]
        if not (usual[api.key] and large[api.key]):
            failure = failure or AssertionError(f"{api.title} is not measured")
            continue
        figures = {
            UPSETS: sum(each[UPSETS] for each in both),
            TURN: max(each[TURN] for each in both),
            _USUAL_TURN: max(each[TURN] for each in usual[api.key]),
            WAIT: max(each[WAIT] for each in both),
        }
        yield Row(api.title, figures, CALM)
    if failure is not None:
        raise failure


class ApiTour:
    """Goes through the APIs in an order in which each finds what it needs. Node 1 is asked."""

    def __init__(self, stage: Stage, size: int) -> None:
        self.figures: defaultdict[int, list[dict[str, float]]] = defaultdict(list)
        self._stage = stage
        self._size = size
        self._topic = stage.create("wide", size, leader=1)

    def run(self) -> None:
        self._stage.wait_until_quiet()
        self._handshakes()
        self._records()
        self._groups()
        self._share_groups()
        self._transactions()
        self._security()
        self._topics()
        self._deletion()
        self._quotas()

    def _ask(self, request: Any, *expected: ErrorCode, version: int | None = None) -> Any:
        return self._ask_all([request], *expected, version=version)[0]

    def _ask_all(
        self, requests: Sequence[Any], *expected: ErrorCode, version: int | None = None
    ) -> list[Any]:
        with contextlib.ExitStack() as stack:
            count = min(len(requests), _CONNECTIONS)
            connections = [stack.enter_context(self._stage.connect()) for _ in range(count)]
            self._stage.begin()
            for number, request in enumerate(requests):
                connections[number % count].send(request, version)
            answers = [connections[number % count].receive() for number in range(len(requests))]
            self._stage.end()
        self.figures[requests[0].API_KEY].append(self._stage.figures)
        return [succeeded(answer, *expected) for answer in answers]

    def _sample(self, name: str, named: Sequence[Topic]) -> Any:
        return sample(_BY_NAME[name], named, "group", "transaction")

    def _keys(self, prefix: str, key_type: int) -> list[str]:
        """Group ids, or transactional ids, that node 1 coordinates."""
        keys = [f"{prefix}-{number}" for number in range(4 * self._size)]
        nodes = self._stage.coordinators(keys, key_type)
        return [key for key, node in zip(keys, nodes, strict=True) if node == 1][: self._size]

    def _handshakes(self) -> None:
        size, no_sasl = self._size, ErrorCode.ILLEGAL_SASL_STATE
        self._ask_all([messages.ApiVersionsRequest()] * size, version=2)
        self._ask_all([messages.SaslHandshakeRequest(mechanism="PLAIN")] * size, no_sasl)
        self._ask_all([messages.SaslAuthenticateRequest()] * size, no_sasl)
        self._ask_all([messages.DescribeClusterRequest()] * size)
        quorum = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])
        self._ask_all([messages.DescribeQuorumRequest(topics=[quorum])] * size)

    def _records(self) -> None:
        topic, indexes = self._topic, list(self._topic.partitions)
        self._ask(produce_request(topic, dict.fromkeys(indexes, topics.batch(100, 10))))
        self._ask(fetch_request(topic, dict.fromkeys(indexes, 0)))
        self._ask(list_offsets_request(topic, dict.fromkeys(indexes, 1)))
        request = self._sample("offset_for_leader_epoch", [topic])
        (asked,) = request.topics
        asked.partitions = [type(asked.partitions[0])(partition=index) for index in indexes]
        self._ask(request)
        request = self._sample("describe_producers", [topic])
        request.topics[0].partition_indexes = indexes
        self._ask(request)
        (directory,) = self._ask(messages.DescribeLogDirsRequest(topics=None)).results
        request = self._sample("alter_replica_log_dirs", [topic])  # to where they are
        request.dirs[0].path, request.dirs[0].topics[0].partitions = directory.log_dir, indexes
        self._ask(request)

    def _groups(self) -> None:
        topic, names = self._topic, self._keys("classic", 0)
        self._ask(messages.FindCoordinatorRequest(coordinator_keys=names))
        offsets = dict.fromkeys(topic.partitions, 1)
        self._ask(groups.commit_request(names[0], topic, offsets))
        self._ask(groups.fetch_offsets_request(names[0]))
        self._ask(groups.delete_offsets_request(names[0], topic, topic.partitions))
        joined = self._ask_all([groups.join_request(n) for n in names], version=_JOIN_WITHOUT_ID)
        members = list(zip(names, joined, strict=True))
        self._ask_all([groups.sync_request(n, m, {m.member_id: b"share"}) for n, m in members])
        self._ask_all([groups.heartbeat_request(name, member) for name, member in members])
        self._ask(messages.DescribeGroupsRequest(groups=names))
        self._ask(messages.ListGroupsRequest())
        self._ask_all([groups.leave_request(name, member.member_id) for name, member in members])
        self._ask(messages.DeleteGroupsRequest(groups_names=names))
        self._ask_all([groups.consumer_join_request(name, "m", ["light"]) for name in names])
        self._ask(messages.ConsumerGroupDescribeRequest(group_ids=names))

    def _share_groups(self) -> None:
        topic, names = self._topic, self._keys("share", 0)
        self._ask(share.alter_request(names[0], topic, dict.fromkeys(topic.partitions, 0)))
        self._ask(share.heartbeat_request(names[0], "m", 0, [topic.name]))
        self._ask_all([share.heartbeat_request(name, "m", 0, ["light"]) for name in names[1:]])
        self._ask(messages.ShareGroupDescribeRequest(group_ids=names))
        session = share.Session(names[0], "m", topic)
        with self._stage.connect() as connection:  # a session ends with its connection
            succeeded(connection.call(session.fetch(topics=[])))
            fetched = self._ask(session.fetch(max_records=1 << 30, max_wait_ms=TIMEOUT_MS))
            request = session.acknowledge((0, 0, share.ACCEPT))
            (asked,) = request.topics
            (model,) = asked.partitions
            given = [each for each in share.partitions_in(fetched) if each.acquired_records]
            asked.partitions = [copy.copy(model) for _ in given]
            for partition, each in zip(asked.partitions, given, strict=True):
                partition.partition_index = each.partition_index
            self._ask(request)
        self._ask(share.offsets_request(names[0]))
        self._ask(share.heartbeat_request(names[0], "m", -1))
        self._ask(share.delete_request(names[0], topic))

    def _transactions(self) -> None:
        topic, names = self._topic, self._keys("producer", 1)
        group = self._keys("transactional", 0)[0]
        producers = [transactions.Producer(name) for name in names]
        for each, answer in zip(
            producers, self._ask_all([p.init() for p in producers]), strict=True
        ):
            each.adopt(answer)
        first = producers[0]
        self._ask(first.add(topic, topic.partitions), version=transactions.OLD_ADD_PARTITIONS)
        self._ask_all([each.add_offsets(group) for each in producers])
        offsets = dict.fromkeys(topic.partitions, 1)
        self._ask(groups.txn_commit_request(group, topic, offsets, **first.identity))
        self._ask(messages.DescribeTransactionsRequest(transactional_ids=names))
        self._ask(messages.ListTransactionsRequest())
        self._ask_all([each.end(True) for each in producers])
        self._ask(transactions.Producer("", 1 << 40, 0).marker(topic, False, topic.partitions))

    def _security(self) -> None:
        numbers = range(self._size)
        self._ask(
            messages.CreateAclsRequest(creations=[acl("read", "topic", f"t{n}") for n in numbers])
        )
        self._ask(acl_filter())
        self._ask(messages.DeleteAclsRequest(filters=[acl_filter(DeleteAclsFilter)]))
        users = [copy.copy(model) for model in [upsertion("")] * self._size]
        for number, user in enumerate(users):
            user.name = f"user-{number}"
        self._ask(messages.AlterUserScramCredentialsRequest(upsertions=users))
        self._ask(messages.DescribeUserScramCredentialsRequest(users=None))

    def _quotas(self) -> None:
        entries = [
            quotas.quota_entry({"user": f"user-{number}"}, producer_byte_rate=1 << 20)
            for number in range(self._size)
        ]
        self._ask(messages.AlterClientQuotasRequest(entries=entries))
        self._ask(quotas.describe_quotas_request())

    def _topics(self) -> None:
        wide, indexes = self._topic, list(self._topic.partitions)
        moves = [
            reassigning.ReassignablePartition(partition_index=n, replicas=[2, 3, 1])
            for n in indexes
        ]
        moved = reassigning.ReassignableTopic(name=wide.name, partitions=moves)
        self._ask(messages.AlterPartitionReassignmentsRequest(topics=[moved]))
        self._ask(messages.ListPartitionReassignmentsRequest(topics=None))
        self._ask(
            messages.ElectLeadersRequest(topic_partitions=None), ErrorCode.ELECTION_NOT_NEEDED
        )

        wanted = [creatable(f"topic-{number}", 1, 3) for number in range(self._size)]
        made = self._ask(messages.CreateTopicsRequest(topics=wanted, timeout_ms=TIMEOUT_MS)).topics
        named = [Topic(each.name, each.topic_id) for each in made]
        self._ask(messages.MetadataRequest(topics=None))
        self._ask(self._sample("metadata", named))
        self._ask(self._sample("describe_topic_partitions", named))
        self._ask(messages.ListConfigResourcesRequest())
        owners = [{"resource_type": staging.TOPIC_RESOURCE, "resource_name": t.name} for t in named]
        resources = [DescribeConfigsResource(**each, configuration_keys=None) for each in owners]
        self._ask(messages.DescribeConfigsRequest(resources=resources, include_synonyms=True))
        for kind, module, value in (
            (whole.AlterConfigsRequest, whole, "86400000"),
            (incremental.IncrementalAlterConfigsRequest, incremental, "172800000"),
        ):
            configs = [module.AlterableConfig(name="retention.ms", value=value)]
            self._ask(
                kind(resources=[module.AlterConfigsResource(**o, configs=configs) for o in owners])
            )
        self._ask(self._sample("create_partitions", named))
        self._ask(self._sample("delete_topics", named))

    def _deletion(self) -> None:
        topic = self._stage.create("trimmed", self._size, leader=1)
        self._stage.write(topic, topics.batch(100))
        self._stage.wait_until_quiet()
        self._ask(delete_records_request(topic))
