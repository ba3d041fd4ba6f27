"""`kafka-share-groups.sh` and `kafka-console-share-consumer.sh`, on one default node."""

import re

import pytest

from tests.compat.tools.runner import Tools
from tests.support.batches import batch
from tests.support.names import unique_name
from tests.support.topics import create_topic, produce_request


@pytest.mark.slow
def test_share_groups_are_listed_described_reset_and_deleted(tinybroker_address, connection):
    topic, group = create_topic(connection, unique_name("jobs")), unique_name("workers")
    connection.call(produce_request(topic, {0: batch(b"a", b"b", b"c")}))
    consume = f"console-share-consumer --topic {topic.name} --group {group} --max-messages"
    with Tools(tinybroker_address) as tools:

        def share_groups(options):
            return tools(f"share-groups --group {group} {options}")

        earliest = "--add-config share.auto.offset.reset=earliest"
        tools(f"configs --alter --entity-type groups --entity-name {group} {earliest}")
        assert tools(f"{consume} 3").split() == ["a", "b", "c"]
        assert re.search(rf"^{group}\s+Empty", tools("share-groups --list --state"), re.MULTILINE)
        assert re.search(rf"{topic.name}\s+0\s+3\s+0\s*$", share_groups("--describe"))
        assert re.search(r"Empty\s+0", share_groups("--describe --state"))
        assert not share_groups("--describe --members").strip()

        share_groups(f"--reset-offsets --topic {topic.name} --to-earliest --execute")
        assert re.search(rf"{topic.name}\s+0\s+0\s+3\s*$", share_groups("--describe"))
        assert tools(f"{consume} 3").split() == ["a", "b", "c"]

        assert "Successful" in share_groups(f"--delete-offsets --topic {topic.name}")
        assert topic.name not in share_groups("--describe")
        assert "successful" in share_groups("--delete")
        assert group not in tools("share-groups --list")
