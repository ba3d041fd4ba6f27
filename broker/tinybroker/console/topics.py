"""The Topics screens, but for their records."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from tinybroker.client import configs, topics
from tinybroker.client.topics import EARLIEST, LATEST, TopicDescription
from tinybroker.config.acl_terms import AclOperation
from tinybroker.console.calls import PAGE_ROWS, ConsoleCall, Json
from tinybroker.console.offsets import known_offsets
from tinybroker.errors import check
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.delete_records_request import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from tinybroker_protocol.messages.describe_log_dirs_request import (
    DescribableLogDirTopic,
    DescribeLogDirsRequest,
)

_HIGH_WATERMARK = -1


def listing(call: ConsoleCall) -> Json:
    every = topics.list_topics(call.session)
    shown = [each for each in every if call.given.get("internal") or not each.internal]
    found = call.searched(shown, lambda each: each.name)
    by_size = call.given.get("sort") == "size"
    all_sizes = _topic_sizes(call, found) if by_size else None
    if all_sizes is not None:
        found.sort(key=lambda each: -all_sizes[each.name])
    page, place = call.page(found)
    sizes = all_sizes if by_size else _topic_sizes(call, page)
    starts, ends = (known_offsets(call.session, page, at) for at in (EARLIEST, LATEST))
    rows = []
    for topic in page:
        keys = [(topic.name, each.partition) for each in topic.partitions]
        whole = all(key in starts and key in ends for key in keys)
        rows.append(
            {
                "name": topic.name,
                "internal": topic.internal,
                "partitions": len(keys),
                "replicas": max((len(each.replicas) for each in topic.partitions), default=0),
                "offsets": sum(ends[key] - starts[key] for key in keys) if whole else None,
                "bytes": None if sizes is None else sizes[topic.name],
                "leaderless": sum(each.leader is None for each in topic.partitions),
                "short": sum(len(each.isr) < len(each.replicas) for each in topic.partitions),
            }
        )
    return place | {"rows": rows}


def names(call: ConsoleCall) -> Json:
    """Suggestions for a field that takes a topic."""
    with call.watch.sampled(call.session.directory):
        every = [name for name, index in call.watch.partitions if index == 0]
    found = filter(call.access.sees_topic, call.searched(every, str))
    return {"names": sorted(found, key=lambda name: (name.startswith("__"), name))[:PAGE_ROWS]}


def partitions(call: ConsoleCall) -> Json:
    topic = topics.describe_topic(call.session, call.text("topic"))
    page, place = call.page(topic.partitions)
    shown = [topic._replace(partitions=list(page))]
    starts, ends = (known_offsets(call.session, shown, at) for at in (EARLIEST, LATEST))
    sizes = _sizes(call, shown) or {}
    rows = [
        each._asdict() | {"start": starts.get(key), "end": ends.get(key), "bytes": sizes.get(key)}
        for each in page
        for key in [(topic.name, each.partition)]
    ]
    return place | {"rows": rows, "internal": topic.internal}


def settings(call: ConsoleCall) -> Json:
    own, inherited = configs.by_source(call.session, call.text("topic"))
    rows = [{"name": k, "value": v, "own": k in own} for k, v in (own | inherited).items()]
    return {"rows": rows}


def create(call: ConsoleCall) -> Json:
    config = dict(call.pairs("settings", "setting"))
    topics.create_topic(
        call.session,
        call.text("topic"),
        partitions=call.optional_number("partitions", least=1),
        replication_factor=call.optional_number("replicas", least=1),
        config=config,
    )
    return {}


def configure(call: ConsoleCall) -> Json:
    """Without a value, the setting goes back to the broker's."""
    value = None if call.given.get("value") is None else call.text("value")
    configs.alter(call.session, call.text("topic"), {call.text("name"): value})
    return {}


def grow(call: ConsoleCall) -> Json:
    topics.add_partitions(call.session, call.text("topic"), call.number("partitions", least=1))
    return {}


def delete(call: ConsoleCall) -> Json:
    topics.delete_topics(call.session, [call.text("topic")])
    return {}


def purge(call: ConsoleCall) -> Json:
    session, name = call.session, call.text("topic")
    left = set(range(len(topics.describe_topic(session, name).partitions)))
    what = f"purge {name!r}"

    def attempt() -> None:
        for leader, led in topics.by_leader(session, name, sorted(left)).items():
            asked = [DeleteRecordsPartition(partition_index=n, offset=_HIGH_WATERMARK) for n in led]
            request = DeleteRecordsRequest(
                topics=[DeleteRecordsTopic(name=name, partitions=asked)],
                timeout_ms=session.broker_timeout_ms,
            )
            for each in session.call(request, leader).topics[0].partitions:
                refused = each.error_code == ErrorCode.POLICY_VIOLATION
                check(each.error_code, what, "its cleanup.policy lacks delete" if refused else None)
                left.discard(each.partition_index)

    session.retry(what, attempt)
    return {}


def _topic_sizes(call: ConsoleCall, wanted: Sequence[TopicDescription]) -> Counter[str] | None:
    if (sizes := _sizes(call, wanted)) is None:
        return None
    totals: Counter[str] = Counter()
    for (topic, _), size in sizes.items():
        totals[topic] += size
    return totals


def _sizes(
    call: ConsoleCall, wanted: Sequence[TopicDescription]
) -> dict[tuple[str, int], int] | None:
    """Of each partition's largest replica. As in Kafka, that needs Describe on the cluster."""
    if not call.access.may(AclOperation.DESCRIBE):
        return None
    asked = [
        DescribableLogDirTopic(topic=topic.name, partitions=[p.partition for p in topic.partitions])
        for topic in wanted
    ]
    sizes: dict[tuple[str, int], int] = {}
    for node, address in call.session.brokers.items():
        if node in call.session.silent:
            continue
        with contextlib.suppress(OSError):
            response = call.session.call(DescribeLogDirsRequest(topics=asked), address)
            for topic in (each for result in response.results for each in result.topics):
                for each in topic.partitions:
                    key = topic.name, each.partition_index
                    sizes[key] = max(sizes.get(key, 0), each.partition_size)
    return sizes
