"""Share consumers, unmodified, on one node with default settings.

Each client prints "value delivery-count" for every delivery, and acknowledges as the key says.
"""

from pathlib import Path

import confluent_kafka
import pytest

from tests.support import share
from tests.support.batches import Record, batch
from tests.support.names import unique_name
from tests.support.processes import run
from tests.support.programs import go_program, java_program
from tests.support.topics import create_topic, produce_request
from tests.support.waiting import wait_until

HERE = Path(__file__).parent


def java(*arguments):
    command = java_program(HERE / "java" / "ShareClient.java")
    return run([*command, *map(str, arguments)]).stdout.splitlines()


def franz_go(*arguments):
    return run([*go_program(HERE / "go", "share"), *map(str, arguments)]).stdout.splitlines()


def confluent(address, topic, group, count):
    lines = []
    settings = {"bootstrap.servers": address, "group.id": group}
    with confluent_kafka.ShareConsumer(settings | {"share.acknowledgement.mode": "explicit"}) as c:
        c.subscribe([topic])

        def has_all():
            for message in c.poll(0.2):
                lines.append(f"{message.value().decode()} {message.delivery_count()}")
                c.acknowledge(message, confluent_kafka.AcknowledgeType[message.key().decode()])
            assert not any(c.commit_sync().values())
            return len(lines) >= count

        wait_until(has_all, f"{count} deliveries")
    return lines


@pytest.mark.parametrize(
    "consume",
    [confluent, *(pytest.param(each, marks=pytest.mark.slow) for each in (java, franz_go))],
)
def test_a_share_consumer_accepts_rejects_releases_and_resumes(
    tinybroker_address, connection, consume
):
    topic, group = create_topic(connection, unique_name("jobs"), 2), unique_name("workers")
    connection.call(share.settings_request(group, auto_offset_reset="earliest"))

    def write(*verdicts, codec="none"):
        for index in topic.partitions:
            jobs = [Record(f"{each.lower()}-{index}".encode(), each.encode()) for each in verdicts]
            connection.call(produce_request(topic, {index: batch(*jobs, codec=codec)}))

    write("ACCEPT", "RELEASE", "REJECT", codec="zstd")
    expected = [f"{verdict}-{index} 1" for verdict in ("accept", "reject") for index in (0, 1)]
    expected += [f"release-{index} {count}" for index in (0, 1) for count in range(1, 6)]
    assert sorted(consume(tinybroker_address, topic.name, group, len(expected))) == expected

    write("ACCEPT")
    assert sorted(consume(tinybroker_address, topic.name, group, 2)) == expected[:2]
    assert share.progress_in(connection.call(share.offsets_request(group))) == {
        0: (4, 0),
        1: (4, 0),
    }
