from tests.compat.differential.harness import NODE_ID, Difference, scenario
from tests.compat.differential.secured import SETTINGS
from tests.support.batches import batch
from tests.support.configs import (
    APPEND,
    BROKER,
    BROKER_LOGGER,
    DELETE,
    GROUP,
    SET,
    SUBTRACT,
    TOPIC,
    describe_request,
    edit_request,
    replace_request,
    values_of,
)
from tests.support.topics import produce_request
from tests.support.wire import Connection
from tinybroker.config.kafka_only import is_harmless
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.alter_configs_request import AlterConfigsRequest
from tinybroker_protocol.messages.describe_configs_request import DescribeConfigsRequest
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    IncrementalAlterConfigsRequest,
)
from tinybroker_protocol.messages.list_config_resources_request import ListConfigResourcesRequest
from tinybroker_protocol.messages.produce_request import ProduceRequest

NODE = str(NODE_ID)
BAD_REQUEST, BAD_CONFIG = ErrorCode.INVALID_REQUEST, ErrorCode.INVALID_CONFIG
# Harmless to the other scenarios, which share the brokers.
SHARED_SETTING = "log.cleaner.delete.retention.ms"


def check_values(peer, resource_type, name, expected, **fields):
    request = describe_request(resource_type, name, *expected, **fields)
    peer.check(request, until=lambda response: values_of(response) == expected)


@scenario(DescribeConfigsRequest)
def test_a_topic_has_all_of_kafkas_settings_with_its_defaults_and_types(peer):
    config = {"retention.ms": " 5 ", "cleanup.policy": "compact, delete"}
    name = peer.topic(config={**config, "min.insync.replicas": "1"}).name
    peer.check(describe_request(TOPIC, name))
    keys = ("cleanup.policy", "segment.bytes", "no.such.setting")
    peer.check(describe_request(TOPIC, name, *keys, include_synonyms=True))


@scenario(DescribeConfigsRequest)
def test_a_broker_and_a_group_are_described(peer):
    keys = ("log.retention.hours", "log.retention.minutes", "num.partitions", "message.max.bytes")
    peer.check(describe_request(BROKER, NODE, *keys, include_synonyms=True))
    peer.note(values_of(peer.call(describe_request(BROKER, NODE, "node.id", "broker.id"))))
    keys = ("consumer.session.timeout.ms",)
    peer.check(describe_request(GROUP, peer.name("group"), *keys, include_synonyms=True))
    peer.expect(
        Difference("automatic-minimum"),
        values_of(peer.call(describe_request(BROKER, "", "min.insync.replicas"))),
        ours={},
        kafka={"min.insync.replicas": "1"},
    )
    peer.expect(
        Difference("fewer-settings"),
        peer.call(describe_request(BROKER_LOGGER, NODE)).results[0].error_code,
        ours=BAD_REQUEST,
        kafka=ErrorCode.NONE,
    )


@scenario(DescribeConfigsRequest, since=DescribeConfigsRequest.MAX_VERSION, secured=True)
def test_super_users_are_described_as_they_are_set(peer):
    # Kafka does not know the setting's type, and so hides its value.
    shown = values_of(peer.call(describe_request(BROKER, NODE, "super.users")))["super.users"]
    peer.expect(Difference("super-users"), shown, ours=SETTINGS["super.users"], kafka=None)


@scenario(DescribeConfigsRequest)
def test_what_does_not_exist_is_not_described(peer):
    peer.check(describe_request(TOPIC, peer.name("absent")), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(describe_request(TOPIC, "no good"), ErrorCode.INVALID_TOPIC_EXCEPTION)
    for resource in ((BROKER, "7"), (BROKER, "one"), (GROUP, ""), (0, "x"), (99, "x")):
        peer.check(describe_request(*resource), BAD_REQUEST)


@scenario(IncrementalAlterConfigsRequest)
def test_a_topics_settings_are_edited_one_by_one(peer):
    name = peer.topic(config={"retention.ms": "5000", "segment.ms": "7000"}).name
    peer.check(edit_request(TOPIC, name, ("segment.ms", SET, "1"), validate_only=True))
    edits = [("retention.ms", DELETE, None), ("cleanup.policy", APPEND, "compact")]
    peer.check(edit_request(TOPIC, name, *edits, ("no.such.setting", DELETE, None)))
    expected = {"retention.ms": "604800000", "segment.ms": "7000"}
    check_values(peer, TOPIC, name, {**expected, "cleanup.policy": "delete,compact"})
    peer.check(edit_request(TOPIC, name, ("cleanup.policy", SUBTRACT, "delete,other")))
    check_values(peer, TOPIC, name, {"cleanup.policy": "compact"})
    peer.check(edit_request(TOPIC, name, ("cleanup.policy", SUBTRACT, "compact")))
    check_values(peer, TOPIC, name, {"cleanup.policy": ""})


@scenario(IncrementalAlterConfigsRequest)
def test_a_bad_edit_changes_nothing(peer):
    name = peer.topic().name
    good = ("segment.ms", SET, "7000")
    for bad, error in (
        (("retention.ms", SET, "soon"), BAD_CONFIG),
        (("retention.sm", SET, "1"), BAD_CONFIG),
        (("retention.ms", APPEND, "1"), BAD_CONFIG),
        (("cleanup.policy", APPEND, "shred"), BAD_CONFIG),
        (("retention.ms", SET, None), BAD_REQUEST),
        (good, BAD_REQUEST),
    ):
        peer.check(edit_request(TOPIC, name, good, bad), error)
    twice = edit_request(TOPIC, name, good)
    twice.resources *= 2
    peer.check(twice, BAD_REQUEST)
    peer.check(edit_request(TOPIC, peer.name("absent"), good), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(edit_request(TOPIC, "no good", good), ErrorCode.INVALID_TOPIC_EXCEPTION)
    for resource in ((TOPIC, ""), (GROUP, ""), (0, name)):
        peer.check(edit_request(*resource, good), BAD_REQUEST)
    check_values(peer, TOPIC, name, {"segment.ms": "604800000"})


@scenario(IncrementalAlterConfigsRequest)
def test_a_nodes_setting_beats_the_clusters_and_topics_inherit_it(peer):
    name = peer.topic().name
    try:
        for resource, value in (("", "86400001"), (NODE, "86400002")):
            peer.check(edit_request(BROKER, resource, (SHARED_SETTING, SET, value)))
            check_values(peer, TOPIC, name, {"delete.retention.ms": value}, include_synonyms=True)
            check_values(peer, BROKER, NODE, {SHARED_SETTING: value}, include_synonyms=True)
        check_values(peer, BROKER, "", {SHARED_SETTING: "86400001"}, include_synonyms=True)
    finally:
        for resource in ("", NODE):
            peer.call(edit_request(BROKER, resource, (SHARED_SETTING, DELETE, None)))
    check_values(peer, BROKER, NODE, {SHARED_SETTING: "86400000"})


@scenario(IncrementalAlterConfigsRequest)
def test_a_bad_broker_setting_is_refused(peer):
    def attempt(resource, key, value):
        return edit_request(BROKER, resource, (key, SET, value), validate_only=True)

    for resource in ("", NODE):
        peer.check(attempt(resource, "num.io.threads", "9"))
        peer.check(attempt(resource, "log.retention.ms", "soon"), BAD_REQUEST)
        peer.check(attempt(resource, "log.retention.hours", "1"), BAD_REQUEST)
        peer.check(attempt(resource, "num.partitions", "2"), BAD_REQUEST)
    for resource in ("7", "one"):
        peer.check(attempt(resource, "log.retention.ms", "1"), BAD_REQUEST)
    peer.check(attempt(NODE, "min.insync.replicas", "2"), BAD_CONFIG)
    peer.expect(
        Difference("unknown-setting"),
        peer.call(attempt(NODE, "log.retention.sm", "1")).responses[0].error_code,
        ours=BAD_REQUEST,
        kafka=ErrorCode.NONE,
    )


@scenario(IncrementalAlterConfigsRequest, since=1, nodes=1)
def test_a_setting_that_is_ignored_at_the_start_can_be_altered(peer, apache_kafka_address):
    with Connection(apache_kafka_address) as kafka:
        (table,) = kafka.call(describe_request(BROKER, NODE)).results
    ignored = {
        each.name: each.value
        for each in table.configs
        if not each.read_only and each.value is not None and is_harmless(each.name, each.value)
    }
    assert {"num.io.threads", "log.local.retention.ms"} <= ignored.keys()
    for name, value in sorted(ignored.items()):
        response = peer.call(edit_request(BROKER, NODE, (name, SET, value), validate_only=True))
        peer.note((name, response))
    group, key = peer.name("group"), "consumer.assignment.interval.ms"
    peer.check(edit_request(GROUP, group, (key, SET, "2000")))
    check_values(peer, GROUP, group, {key: "2000"})


@scenario(IncrementalAlterConfigsRequest)
def test_a_groups_session_is_set_within_the_brokers_limits(peer):
    group, key = peer.name("group"), "consumer.session.timeout.ms"
    for value in ("1", "60001", "long"):
        peer.check(edit_request(GROUP, group, (key, SET, value)), BAD_CONFIG)
    peer.check(edit_request(GROUP, group, (key, SET, "50000")))
    check_values(peer, GROUP, group, {key: "50000"}, include_synonyms=True)
    peer.check(edit_request(GROUP, group, (key, DELETE, None)))
    check_values(peer, GROUP, group, {key: "45000"})


@scenario(AlterConfigsRequest)
def test_the_older_request_replaces_all_of_a_topics_settings(peer):
    name = peer.topic(config={"retention.ms": "5000"}).name
    peer.check(replace_request(TOPIC, name, ("segment.ms", "7000")))
    peer.check(replace_request(TOPIC, name, validate_only=True))
    peer.check(replace_request(TOPIC, name, ("retention.ms", "soon")), BAD_CONFIG)
    peer.check(replace_request(TOPIC, name, ("retention.ms", None)), BAD_REQUEST)
    peer.check(replace_request(TOPIC, name, ("flush.ms", "1"), ("flush.ms", "2")), BAD_REQUEST)
    peer.check(replace_request(TOPIC, peer.name("absent")), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(replace_request(BROKER_LOGGER, NODE), BAD_REQUEST)
    peer.check(replace_request(BROKER, NODE, ("log.retention.ms", "soon")), BAD_REQUEST)
    peer.check(replace_request(BROKER, NODE, ("log.retention.ms", "1"), validate_only=True))
    check_values(peer, TOPIC, name, {"retention.ms": "604800000", "segment.ms": "7000"})


@scenario(ListConfigResourcesRequest)
def test_what_has_settings_is_listed(peer):
    if peer.version == 0:
        peer.check(ListConfigResourcesRequest())
        return
    topic, group = peer.topic().name, peer.name("group")
    peer.call(edit_request(GROUP, group, ("consumer.session.timeout.ms", SET, "50000")))

    def ours(response):
        return [
            resource
            for resource in response.config_resources
            if resource.resource_name in (topic, group) or resource.resource_type == BROKER
        ]

    count = 2 + len(peer.replicas)
    peer.check(ListConfigResourcesRequest(), view=ours, until=lambda got: len(ours(got)) == count)
    peer.check(ListConfigResourcesRequest(resource_types=[BROKER, BROKER]))
    peer.check(ListConfigResourcesRequest(resource_types=[99]), ErrorCode.UNSUPPORTED_VERSION)


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION)
def test_max_decompressed_message_bytes_bounds_what_a_record_inflates_to(peer):
    topic = peer.topic(config={"max.decompressed.message.bytes": "1000"})
    peer.check(produce_request(topic, {0: batch(*[bytes(500)] * 4, codec="gzip")}))
    peer.check(produce_request(topic, {0: batch(bytes(2000))}))
    peer.check(
        produce_request(topic, {0: batch(bytes(2000), codec="gzip")}),
        ErrorCode.INVALID_RECORD,
        differs=Difference("fields-beside-an-error", "log_start_offset"),
    )
