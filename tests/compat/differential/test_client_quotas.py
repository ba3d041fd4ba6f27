"""DescribeClientQuotas and AlterClientQuotas, and what a client over its quota is told."""

import contextlib

from tests.compat.differential.harness import Difference, scenario
from tests.support.batches import batch
from tests.support.quotas import (
    ANY,
    DEFAULT,
    EXACT,
    alter_quotas_request,
    describe_quotas_request,
    quota_entry,
)
from tests.support.topics import fetch_request, produce_request
from tests.support.waiting import wait_until
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import (
    AlterClientQuotasRequest,
    DescribeClientQuotasRequest,
    FetchRequest,
    MetadataRequest,
    ProduceRequest,
)

BAD = ErrorCode.INVALID_REQUEST


def named(entity):
    parts = [(kind, DEFAULT if name is None else EXACT, name) for kind, name in entity.items()]
    return describe_quotas_request(*parts, strict=True)


def check_stored(peer, entity, **quotas):
    def are_stored(response):
        return {v.key: v.value for entry in response.entries for v in entry.values} == quotas

    peer.check(named(entity), until=are_stored)


@contextlib.contextmanager
def having(peer, entity, **quotas):
    peer.check(alter_quotas_request(entity, **quotas))
    try:
        check_stored(peer, entity, **quotas)
        yield
    finally:
        peer.call(alter_quotas_request(entity, **dict.fromkeys(quotas)))


@scenario(AlterClientQuotasRequest)
def test_quotas_are_set_and_removed_one_by_one(peer):
    entity = {"user": peer.name("user"), "client-id": None}
    with having(peer, entity, producer_byte_rate=1024, request_percentage=0.5):
        peer.check(alter_quotas_request(entity, consumer_byte_rate=1, validate_only=True))
        absent = {"consumer_byte_rate": None, "no_such_quota": None}
        peer.check(alter_quotas_request(entity, producer_byte_rate=None, **absent))
        check_stored(peer, entity, request_percentage=0.5)
    check_stored(peer, entity)
    peer.check(alter_quotas_request(entity))
    peer.check(AlterClientQuotasRequest())


@scenario(AlterClientQuotasRequest)
def test_a_bad_entry_changes_nothing(peer):
    user = {"user": peer.name("user")}
    for entity in ({}, {"group": "g"}, {"user": ""}, {**user, "ip": "127.0.0.1"}):
        peer.check(alter_quotas_request(entity, producer_byte_rate=1), BAD)
    for value in (0, -1, 1.5, 1e19):
        peer.check(alter_quotas_request(user, request_percentage=1, producer_byte_rate=value), BAD)
    for name in ("no_such_quota", "connection_creation_rate"):
        peer.check(alter_quotas_request(user, **{name: 1}), BAD)
    twice = alter_quotas_request(user, producer_byte_rate=1)
    twice.entries[0].ops *= 2
    peer.check(twice, BAD)
    check_stored(peer, user)

    good, bad = quota_entry(user, producer_byte_rate=1), quota_entry({"user": ""})
    peer.check(AlterClientQuotasRequest(entries=[good, bad], validate_only=True), BAD)
    peer.check(AlterClientQuotasRequest(entries=[good, good], validate_only=True), BAD)
    for request in (
        alter_quotas_request(user, controller_mutation_rate=1, validate_only=True),
        alter_quotas_request({"ip": "127.0.0.1"}, connection_creation_rate=1, validate_only=True),
    ):
        code = peer.call(request).entries[0].error_code
        peer.expect(Difference("fewer-quotas"), code, ours=BAD, kafka=ErrorCode.NONE)


@scenario(DescribeClientQuotasRequest)
def test_a_filter_matches_names_defaults_or_any(peer):
    user, client = peer.name("user"), peer.name("client")
    entities = [
        {"user": user},
        {"user": user, "client-id": client},
        {"user": user, "client-id": None},
        {"user": None, "client-id": client},
        {"client-id": client},
    ]
    with contextlib.ExitStack() as stack:
        for rate, entity in enumerate(entities, 1):
            stack.enter_context(having(peer, entity, consumer_byte_rate=rate))
        by_user, by_client = ("user", EXACT, user), ("client-id", EXACT, client)
        for strict in (False, True):
            peer.check(describe_quotas_request(by_user, strict=strict))
            peer.check(describe_quotas_request(by_client, strict=strict))
        for how in (DEFAULT, ANY):
            peer.check(describe_quotas_request(by_user, ("client-id", how, None)))
            peer.check(describe_quotas_request(by_client, ("user", how, None)))
        peer.check(describe_quotas_request(strict=True))
        peer.check(describe_quotas_request(("ip", ANY, None)))
        peer.check(
            describe_quotas_request(),
            view=lambda answer: [
                entry
                for entry in answer.entries
                if {user, client} & {part.entity_name for part in entry.entity}
            ],
        )


@scenario(DescribeClientQuotasRequest)
def test_a_bad_filter_is_refused(peer):
    users = ("user", ANY, None)
    for components in (
        [("", ANY, None)],
        [users, users],
        [("user", EXACT, None)],
        [("user", DEFAULT, "name")],
        [("user", ANY, "name")],
        [("user", 9, None)],
        [users, ("ip", ANY, None)],
    ):
        peer.check(describe_quotas_request(*components), BAD)
    peer.check(describe_quotas_request(("group", ANY, None)), ErrorCode.UNSUPPORTED_VERSION)


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_a_write_over_the_quota_is_stored_and_told_to_pause(peer):
    topic, client = peer.topic(), peer.name("client")
    with having(peer, {"client-id": client}, producer_byte_rate=10_000):
        connection = peer.connect(client_id=client)
        for size in (1000, 1_000_000):  # 100 s of the quota, of which a burst may use 10
            response = connection.call(produce_request(topic, {0: batch(bytes(size))}))
            peer.note((response, round(response.throttle_time_ms / 10_000)))
        other = peer.check(produce_request(topic, {0: batch(bytes(1_000_000))}))
        peer.note(other.throttle_time_ms)


@scenario(FetchRequest, since=FetchRequest.MAX_VERSION)
def test_a_fetch_over_the_quota_gets_a_pause_and_no_records(peer):
    topic, client = peer.topic(), peer.name("client")
    for size in (50_000, 500_000):
        peer.call(produce_request(topic, {0: batch(bytes(size))}))
    with having(peer, {"client-id": client}, consumer_byte_rate=10_000):
        connection = peer.connect(client_id=client)
        first = connection.call(fetch_request(topic, {0: 0}, max_bytes=1))
        second = connection.call(fetch_request(topic, {0: 1}))
        peer.note((first.responses[0].partitions[0].records != b"", first.throttle_time_ms))
        partitions = [each for topic in second.responses for each in topic.partitions]
        peer.note((any(p.records for p in partitions), 40_000 < second.throttle_time_ms < 55_000))
        peer.expect(Difference("throttled-fetch"), len(partitions), ours=1, kafka=0)
        peer.check(fetch_request(topic, {0: 2}))


@scenario(MetadataRequest, since=MetadataRequest.MAX_VERSION)
def test_the_pause_for_request_time_is_one_window_at_most(peer):
    client, request = peer.name("client"), MetadataRequest(topics=[])
    with having(peer, {"client-id": client}, request_percentage=1e-7):
        connection = peer.connect(client_id=client)
        peer.note(wait_until(lambda: connection.call(request).throttle_time_ms, "a throttle time"))
        peer.note(peer.check(request).throttle_time_ms)
