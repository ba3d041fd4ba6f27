"""DescribeLogDirs."""

from tests.compat.differential.harness import scenario
from tests.compat.differential.partitions import absent_topic, append
from tests.support.batches import batch
from tinybroker_protocol.messages.describe_log_dirs_request import (
    DescribableLogDirTopic,
    DescribeLogDirsRequest,
)


@scenario(DescribeLogDirsRequest)
def test_the_sizes_of_the_partitions_asked_for_are_given(peer):
    topic = peer.topic(partitions=3)
    append(peer, topic, batch(b"a"), batch(b"b" * 100, codec="gzip"), index=1)

    def view(response):
        for result in response.results:
            peer.note(0 < result.usable_bytes <= result.total_bytes)
            result.usable_bytes = result.total_bytes = None
        return response

    def check(*wanted):
        topics = [DescribableLogDirTopic(topic=name, partitions=some) for name, some in wanted]
        peer.check(DescribeLogDirsRequest(topics=topics), view=view)

    check((topic.name, [0, 1, 7]), (absent_topic(peer).name, [0]))
    check((topic.name, []))
    check()
    peer.check(
        DescribeLogDirsRequest(topics=None),
        view=lambda response: [t for t in response.results[0].topics if t.name == topic.name],
    )
