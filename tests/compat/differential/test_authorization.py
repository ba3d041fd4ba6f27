"""What a client is told when it lacks a permission, for every API that needs one."""

import pytest

from tests.compat.differential.answers import error_codes
from tests.compat.differential.grouping import consumer, new_group
from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import absent_topic, append
from tests.compat.differential.secured import SINGLE_OPERATIONS
from tests.compat.differential.transacting import new_producer, write
from tests.support.batches import batch
from tests.support.samples import request_type, sample
from tests.support.security import DENY, PREFIXED, acl
from tests.support.topics import creatable, fetch_request, produce_request
from tinybroker.server.apis.table import APIS, BY_KEY
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.consumer_group_describe_request import (
    ConsumerGroupDescribeRequest,
)
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest, DeleteTopicState
from tinybroker_protocol.messages.describe_topic_partitions_request import (
    DescribeTopicPartitionsRequest,
)
from tinybroker_protocol.messages.describe_transactions_request import DescribeTransactionsRequest
from tinybroker_protocol.messages.fetch_request import FetchRequest, ReplicaState
from tinybroker_protocol.messages.init_producer_id_request import InitProducerIdRequest
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest
from tinybroker_protocol.messages.list_transactions_request import ListTransactionsRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic
from tinybroker_protocol.messages.offset_fetch_request import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
)
from tinybroker_protocol.messages.produce_request import ProduceRequest

TOPIC_DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED
GUARDED = [api for api in APIS if api.advertised and api.needs]
ON_RESOURCES = [
    api for api in GUARDED if any(need.resource.name != "CLUSTER" for need in api.needs)
]


def for_each(apis, *, newest_only=False):
    """One scenario for each API, named after it."""

    def decorate(script):
        for api in apis:
            versions = {
                "since": api.max_version if newest_only else api.min_version,
                "until": api.max_version,
            }
            test = scenario(request_type(api), **versions, secured=True)(script)
            globals()[f"{script.__name__}_in_{api.name}"] = pytest.mark.parametrize(
                "api", [api], ids=[""]
            )(test)

    return decorate


def denials(response):
    return {code.name for code in error_codes(response) if "AUTHORIZATION" in code.name}


def rights(operation, topic, group, transactional_id):
    return [
        acl(operation, "topic", topic.name),
        acl(operation, "group", group),
        acl(operation, "transactional_id", transactional_id),
    ]


@for_each(GUARDED)
def test_a_user_without_acls_is_denied(peer, api):
    request = sample(api, [peer.topic()], peer.name("group"), peer.name("transaction"))
    peer.become("nobody")
    peer.note(peer.call(request))


@for_each([api for api in ON_RESOURCES if api.name not in ("list_groups", "list_transactions")])
def test_only_the_topic_without_acls_is_denied(peer, api):
    topics, group = [peer.topic(), peer.topic()], new_group(peer)
    peer.call(sample(BY_KEY[ApiKey.OFFSET_COMMIT], topics, group, None))
    name = new_producer(peer).name
    peer.grant(*rights("all", topics[0], group, name))
    peer.become("alice")
    peer.note(peer.call(sample(api, topics, group, name)))


@for_each(ON_RESOURCES, newest_only=True)
@pytest.mark.slow
def test_the_same_single_operations_suffice(peer, api):
    topic, group, name = peer.topic(), peer.name("group"), peer.name("transaction")
    for operation in SINGLE_OPERATIONS:
        user = f"only_{operation}"
        granted = rights(operation, topic, group, name)
        for each in granted:
            each.principal = f"User:{user}"
        peer.grant(*granted)
        peer.become(user)
        peer.note((operation, denials(peer.call(sample(api, [topic], group, name)))))


@scenario(ProduceRequest, since=13, secured=True)
def test_a_denial_beats_any_allowance_and_implies_nothing(peer):
    topic = peer.topic()
    request = produce_request(topic, {0: batch(b"v")})
    peer.become("alice")
    peer.grant(acl("write", "topic", topic.name, host="10.0.0.1"))
    peer.check(request, TOPIC_DENIED)
    peer.grant(
        acl("all", "topic", topic.name[:-1], resource_pattern_type=PREFIXED, host="127.0.0.1")
    )
    peer.check(request)
    peer.grant(acl("describe", "topic", topic.name, permission_type=DENY))
    peer.check(request)
    peer.grant(
        acl("write", "topic", topic.name, user="*", permission_type=DENY, host="127.0.0.0/8")
    )
    peer.check(request, TOPIC_DENIED)


@scenario(MetadataRequest, since=4, secured=True)
def test_creating_a_topic_by_asking_for_it_needs_create(peer):
    hidden, seen, made = names = [peer.name(each) for each in ("hidden", "seen", "made")]
    peer.grant(
        acl("describe", "topic", seen), acl("describe", "topic", made), acl("create", "topic", made)
    )
    peer.become("alice")
    topics = [MetadataRequestTopic(name=name) for name in names]
    unknown = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    peer.check(
        MetadataRequest(topics=topics, allow_auto_topic_creation=False), TOPIC_DENIED, unknown
    )
    peer.check(
        MetadataRequest(topics=topics),
        TOPIC_DENIED,
        until=lambda r: error_codes(r) == {TOPIC_DENIED},
    )
    peer.become("admin")
    untouched = [MetadataRequestTopic(name=name) for name in (hidden, seen)]
    peer.check(MetadataRequest(topics=untouched, allow_auto_topic_creation=False), unknown)


@scenario(MetadataRequest, since=12, secured=True)
def test_a_denied_id_does_not_give_away_its_name(peer):
    topics = [MetadataRequestTopic(name=None, topic_id=peer.topic().id)]
    peer.become("nobody")
    peer.check(MetadataRequest(topics=topics), TOPIC_DENIED)


@scenario(MetadataRequest, since=10, until=10, secured=True)
def test_listings_hold_only_what_may_be_described(peer):
    topics = [peer.topic(), peer.topic()]
    groups = [new_group(peer, label) for label in ("seen", "hidden")]
    producers = [new_producer(peer, label) for label in ("seen", "hidden")]
    for group, topic in zip(groups, topics, strict=True):
        peer.call(sample(BY_KEY[ApiKey.OFFSET_COMMIT], topics, group, None))
        write(peer, producers[0], topic)
    peer.grant(*rights("describe", topics[0], groups[0], producers[0].name))
    peer.become("alice")

    def own(items, field):
        return [each for each in items if getattr(each, field).endswith(peer.name(""))]

    peer.check(MetadataRequest(topics=None), view=lambda r: own(r.topics, "name"))
    peer.check(DescribeTopicPartitionsRequest(), view=lambda r: own(r.topics, "name"))
    peer.check(ListGroupsRequest(), view=lambda r: own(r.groups, "group_id"))
    peer.check(
        ListTransactionsRequest(), view=lambda r: own(r.transaction_states, "transactional_id")
    )
    peer.check(DescribeTransactionsRequest(transactional_ids=[producers[0].name]))
    wanted = [OffsetFetchRequestGroup(group_id=group, topics=None) for group in groups]
    peer.check(OffsetFetchRequest(groups=wanted), ErrorCode.GROUP_AUTHORIZATION_FAILED)
    peer.become("describe")
    peer.check(ListGroupsRequest(), view=lambda r: own(r.groups, "group_id"))
    peer.check(MetadataRequest(topics=[], include_cluster_authorized_operations=True))


@scenario(CreateTopicsRequest, secured=True)
def test_a_creator_is_not_shown_settings_that_it_may_not_describe(peer):
    peer.become("create")
    peer.note(peer.call(CreateTopicsRequest(topics=[creatable(peer.name("new"))])))


@scenario(DeleteTopicsRequest, since=6, secured=True)
def test_whoever_may_describe_a_topic_learns_why_it_is_not_deleted(peer):
    topic, absent = peer.topic(), absent_topic(peer)
    peer.grant(acl("describe", "topic", topic.name), acl("describe", "topic", absent.name))
    by_name = [DeleteTopicState(name=each.name) for each in (topic, absent)]
    by_id = [DeleteTopicState(topic_id=each.id) for each in (topic, absent)]
    peer.become("alice")
    peer.check(
        DeleteTopicsRequest(topics=by_name, timeout_ms=30_000),
        TOPIC_DENIED,
        ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    )
    peer.check(
        DeleteTopicsRequest(topics=by_id, timeout_ms=30_000),
        TOPIC_DENIED,
        ErrorCode.UNKNOWN_TOPIC_ID,
    )
    peer.become("delete")
    peer.check(DeleteTopicsRequest(topics=by_name[:1], timeout_ms=30_000))


@scenario(InitProducerIdRequest, until=5, secured=True)
def test_an_idempotent_producer_needs_some_topic_to_write_to(peer):
    request = InitProducerIdRequest(transactional_id=None)
    peer.grant(acl("write", "topic", peer.name("any"), resource_pattern_type=PREFIXED))
    peer.become("nobody")
    peer.check(request, ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
    for user in ("alice", "idempotent_write"):
        peer.become(user)
        peer.check(request, until=lambda response: not response.error_code)


@scenario(FetchRequest, since=12, secured=True)
def test_a_session_loses_a_topic_as_soon_as_it_is_denied(peer):
    topic = peer.topic()
    append(peer, topic, batch(b"v"))
    peer.grant(acl("read", "topic", topic.name))
    peer.become("alice")
    session = peer.check(fetch_request(topic, {0: 1}, session_epoch=0)).session_id
    peer.grant(acl("read", "topic", topic.name, permission_type=DENY))
    peer.check(fetch_request(topic, {}, session_id=session, session_epoch=1), TOPIC_DENIED)


@scenario(FetchRequest, since=12, secured=True)
def test_reading_a_topic_does_not_make_a_follower(peer):
    topic = peer.topic()
    peer.grant(acl("all", "topic", topic.name))
    peer.become("alice")
    peer.check(
        fetch_request(topic, {0: 0}, replica_id=2, replica_state=ReplicaState(replica_id=2)),
        TOPIC_DENIED,
    )


@scenario(ConsumerGroupDescribeRequest, secured=True)
def test_a_group_is_hidden_with_its_assigned_topics(peer):
    topic, group = peer.topic(), new_group(peer)
    consumer(peer, group, "member", topic)
    request = ConsumerGroupDescribeRequest(group_ids=[group], include_authorized_operations=True)
    peer.grant(acl("read", "group", group))
    peer.become("alice")
    peer.check(request, TOPIC_DENIED)
    peer.grant(acl("describe", "topic", topic.name))
    peer.check(request, view=lambda response: response.groups[0].authorized_operations)
