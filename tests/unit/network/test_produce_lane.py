"""A run of like requests takes a short way, which must answer exactly as the handler would."""

import random

import pytest

from tests.support.batches import batch
from tests.support.names import unique_name
from tests.support.topics import create_topic, produce_request, stored_batches
from tests.support.wire import Connection
from tinybroker_protocol import framing
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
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
        topic = create_topic(connection, unique_name("lane"))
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


def test_a_changed_setting_holds_for_the_very_next_request(tinybroker_address):
    with Connection(tinybroker_address) as connection:
        topic = create_topic(connection, unique_name("lane"))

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
