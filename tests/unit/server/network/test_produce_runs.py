"""Like requests that arrive together form a run, and must fare exactly as they would alone."""

import random
from collections import deque

import pytest

import tinybroker
from tests.support.batches import batch
from tests.support.metrics import METRICS, metric
from tests.support.names import unique_name
from tests.support.security import ACLS_ON, acl, grant, log_in, password_of
from tests.support.server import Server
from tests.support.topics import Topic, create_topic, produce_request, stored_batches
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker.server.network.produce_runs import envelope_of
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol import framing
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
from tinybroker_protocol.messages.produce_request import ProduceRequest
from tinybroker_protocol.messages.produce_response import ProduceResponse


def history(seed):
    """Mostly good batches of one idempotent producer, with every kind of trouble among them."""
    source, sequence, good = random.Random(seed), 0, []
    for number in range(150):
        values = [b"%d" % number * source.choice([1, 100])] * source.randint(1, 3)
        codec = source.choice(["none", "none", "gzip", "zstd"])
        fresh = batch(*values, codec=codec, producer=(7, 1, sequence))
        if len(good) > 2 and source.random() < 0.15:
            yield source.choice(
                [
                    good[-2],
                    batch(*values, producer=(7, 1, sequence + 1)),
                    batch(*values, producer=(7, 0, sequence)),
                    batch(*values, producer=(7, 1, sequence), transactional=True),
                    batch(*values),
                    fresh[:-1] + b"?",
                    fresh + fresh,
                    b"",
                ]
            )
        else:
            good.append(batch(*values, producer=(7, 1, sequence)) if codec == "zstd" else fresh)
            sequence += len(values)
            yield good[-1]


def outcomes(address, version, batches, client_ids):
    with Connection(address) as connection:
        topic = create_topic(connection, unique_name("run"))
        connection.socket.sendall(
            b"".join(
                framing.encode_request(produce_request(topic, {0: data}), version, n, client_ids(n))
                for n, data in enumerate(batches)
            )
        )
        answers = []
        for number in range(len(batches)):
            frame = connection.receive_frame()
            assert framing.response_correlation_id(frame) == number
            response = framing.decode_response(ProduceResponse, frame, version)
            assert framing.encode_response(response, version, number)[4:] == frame
            assert response.responses[0].name == topic.name or version >= 13
            answers.append(response.responses[0].partition_responses)
        return answers, stored_batches(connection, topic, 0)


@pytest.mark.parametrize("version", range(3, 14))
def test_like_requests_fare_as_unlike_ones_do(tinybroker_address, version):
    batches = list(history(version))
    alike = outcomes(tinybroker_address, version, batches, lambda _: "same")
    assert alike == outcomes(tinybroker_address, version, batches, str)
    assert len({answer.error_code for (answer,) in alike[0]}) >= 4


def test_a_transactional_batch_is_not_let_in_by_the_plain_ones_before_it(tinybroker_address):
    batches = [batch(b"plain")] * 3 + [batch(b"x", producer=(-1, -1, -1), transactional=True)]
    answers, stored = outcomes(tinybroker_address, 9, batches, lambda _: "same")
    refused = ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert [answer.error_code for (answer,) in answers] == [0, 0, 0, refused]
    assert len(stored) == 3


def test_a_changed_setting_holds_for_the_very_next_request(tinybroker_address):
    with Connection(tinybroker_address) as connection:
        topic = create_topic(connection, unique_name("run"))

        def write():
            response = connection.call(produce_request(topic, {0: batch(bytes(1000))}))
            return response.responses[0].partition_responses[0]

        assert [write().base_offset for _ in range(5)] == [0, 1, 2, 3, 4]
        setting = AlterableConfig(name="message.timestamp.type", value="LogAppendTime")
        resource = AlterConfigsResource(
            resource_type=2, resource_name=topic.name, configs=[setting]
        )
        connection.call(IncrementalAlterConfigsRequest(resources=[resource]))
        for answer in [write() for _ in range(5)]:
            assert (answer.error_code, answer.log_append_time_ms > 0) == (ErrorCode.NONE, True)


TOPIC = Topic("orders", bytes(range(16)), range(2))


def frame_of(data, version, *, number=0, partition=0, **fields):
    request = produce_request(TOPIC, {partition: data}, **fields)
    return framing.encode_request(request, version, number, "client")[4:]


def take_run(first, frames, version):
    """After `first` was decoded: the next request, its correlation ids, and the frames left."""
    context = RequestContext(None, 0, version, 0)
    context.client_id, request = framing.decode_request(ProduceRequest, first, version)
    frames = deque(map(memoryview, frames))
    run = envelope_of(context, request).take_run(frames, context, only_one=False)
    return run, context.correlation_ids, len(frames)


@pytest.mark.parametrize("version", range(5, 14))
def test_a_run_ends_at_the_first_request_that_differs_in_more_than_its_batch(version):
    like = [frame_of(b"x" * 100 * n, version, number=n) for n in range(3)]
    for unlike in (
        frame_of(b"x", version, partition=1),
        frame_of(b"x", version, acks=1),
        frame_of(b"x", version, transactional_id="t"),
        frame_of(None, version),
        like[1] + b"\0",
        *(like[1][:size] for size in range(len(like[1]))),
    ):
        run, ids, left = take_run(like[0], [*like, unlike, like[0]], version)
        (topic,) = run.topic_data
        assert [len(each.records) for each in topic.partition_data] == [0, 100, 200]
        assert (ids, left) == ([0, 1, 2], 2)


@pytest.mark.parametrize("version", range(5, 14))
def test_a_run_of_one_is_what_the_general_decoder_reads(version):
    frame = frame_of(batch(b"x"), version, partition=1, transactional_id="t")
    _, request = framing.decode_request(ProduceRequest, frame, version)
    assert take_run(frame, [frame], version)[0] == request


def test_large_requests_and_those_without_acks_come_one_by_one():
    for frame in (frame_of(bytes(100_000), 9), frame_of(b"x", 9, acks=0)):
        assert take_run(frame, [frame] * 3, 9)[2] == 2


GOOD, CORRUPT = batch(b"good"), batch(b"bad")[:-1] + b"?"


def error_codes(address, batches):
    answers, _ = outcomes(address, 9, batches, lambda _: "same")
    return [answer.error_code for (answer,) in answers]


def test_metrics_count_each_request_of_a_run(tmp_path):
    with Server(tmp_path, arguments=METRICS) as server:
        error_codes(server.bootstrap_servers, [GOOD, GOOD, CORRUPT] * 10)
        assert metric(server, "requests_total", api="Produce") == 30
        assert metric(server, "request_errors_total", api="Produce") == 10


def test_a_cluster_records_each_request_of_a_run_with_its_own_error():
    with tinybroker.Cluster() as cluster:
        error_codes(cluster.bootstrap_servers, [GOOD, GOOD, CORRUPT] * 10)
        wanted = [(), (), ("CORRUPT_MESSAGE",)] * 10
        wait_until(
            lambda: [each.errors for each in cluster.requests("Produce")] == wanted,
            "every request with its error",
        )


def test_a_fault_hits_as_many_of_the_requests_that_arrive_together_as_it_was_told_to():
    with tinybroker.Cluster() as cluster:
        cluster.fail("Produce", error="POLICY_VIOLATION", times=3)
        codes = error_codes(cluster.bootstrap_servers, [GOOD] * 10)
        assert codes == [ErrorCode.POLICY_VIOLATION] * 3 + [ErrorCode.NONE] * 7


def test_permissions_hold_for_each_request_of_a_run_from_the_moment_they_change():
    users = {user: password_of(user) for user in ("admin", "alice")}
    with (
        tinybroker.Cluster(
            users=users, broker_config={"super.users": "User:admin", **ACLS_ON}
        ) as cluster,
        Connection(cluster.bootstrap_servers) as admin,
        Connection(cluster.bootstrap_servers) as alice,
    ):
        request = produce_request(create_topic(log_in(admin, "admin"), "orders"), {0: GOOD})
        log_in(alice, "alice")

        def write_five():
            alice.socket.sendall(framing.encode_request(request, 9, 0, "same") * 5)
            frames = [alice.receive_frame() for _ in range(5)]
            responses = [framing.decode_response(ProduceResponse, frame, 9) for frame in frames]
            answers = [response.responses[0].partition_responses[0] for response in responses]
            return [(answer.error_code, answer.base_offset) for answer in answers]

        assert write_five() == [(ErrorCode.TOPIC_AUTHORIZATION_FAILED, -1)] * 5
        grant(admin, acl("write", "topic", "orders"))
        assert write_five() == [(ErrorCode.NONE, offset) for offset in range(5)]


def test_a_costly_batch_in_a_run_is_not_overtaken(tinybroker_address):
    batches = [GOOD, GOOD, batch(bytes(20 << 20), codec="zstd"), CORRUPT, GOOD]
    answers, _ = outcomes(tinybroker_address, 9, batches, lambda _: "same")
    assert [answer.base_offset for (answer,) in answers] == [0, 1, 2, -1, 3]
