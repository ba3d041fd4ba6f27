"""`tinybroker topics`."""

from typing import Any

import click

from tinybroker.cli.filters import filter_options, to_query
from tinybroker.cli.options import json_option, topic_argument, with_session
from tinybroker.cli.output import print_json, print_result, print_table
from tinybroker.cli.sender import Outgoing, Sender, repartition_option
from tinybroker.client import configs, topics
from tinybroker.client.reader import Record
from tinybroker.client.search import Search
from tinybroker.client.session import ClientSession
from tinybroker.client.writer import ProducerRecord
from tinybroker.errors import ArgumentError
from tinybroker.local.terminal import pairs_option, say, warn

_COUNT = click.IntRange(1, 2**31 - 1)
_config_option = pairs_option("--config", help="A topic setting, by Kafka's name.")


@click.group("topics")
def command() -> None:
    """List, create, describe, alter, copy and delete topics."""


@command.command("list")
@click.option("--internal", is_flag=True, help="Include the broker's own topics.")
@json_option
@with_session
def list_topics(session: ClientSession, internal: bool, as_json: bool) -> None:
    """List the topics."""
    summaries = [_summary(t) for t in topics.list_topics(session) if internal or not t.internal]
    if as_json:
        print_json(summaries)
    else:
        columns = ("name", "partitions", "replication_factor")
        rows = ([summary[column] for column in columns] for summary in summaries)
        print_table(["topic", "partitions", "replicas"], rows)


@command.command()
@click.argument("topic")
@click.option("--partitions", type=_COUNT, metavar="N", help="[default: the broker's]")
@click.option("--replication-factor", type=_COUNT, metavar="N", help="[default: the broker's]")
@_config_option
@json_option
@with_session
def create(
    session: ClientSession,
    topic: str,
    partitions: int | None,
    replication_factor: int | None,
    config: dict[str, str],
    as_json: bool,
) -> None:
    """Create a topic."""
    topics.create_topic(
        session, topic, partitions=partitions, replication_factor=replication_factor, config=config
    )
    if as_json:
        print_json(_summary(topics.describe_topic(session, topic)))
    else:
        say(f"Created topic {topic}.")


@command.command()
@topic_argument("topic")
@json_option
@with_session
def describe(session: ClientSession, topic: str, as_json: bool) -> None:
    """Show a topic's settings, and each partition's replicas and offsets."""
    found = topics.describe_topic(session, topic)
    config = configs.overrides(session, topic)
    led = [each.partition for each in found.partitions if each.leader is not None]
    starts = topics.offsets(session, topic, topics.EARLIEST, partitions=led)
    ends = topics.offsets(session, topic, committed=False, partitions=led)
    partitions = [
        each._asdict()
        | {"start_offset": starts.get(each.partition), "end_offset": ends.get(each.partition)}
        for each in found.partitions
    ]
    if as_json:
        print_json(_summary(found) | {"config": config, "partitions": partitions})
        return
    say(f"Topic {topic}, id {topics.id_text(found)}")
    for key, value in config.items():
        say(f"  {key}={value}")
    say()
    headings = ["partition", "leader", "epoch", "replicas", "isr", "start", "end"]
    print_table(headings, (list(each.values()) for each in partitions))


@command.command()
@topic_argument("topic")
@click.option("--partitions", type=_COUNT, metavar="N", help="Raise the number of partitions to N.")
@_config_option
@click.option("--delete-config", multiple=True, metavar="KEY", help="Go back to the default.")
@json_option
@with_session
def alter(
    session: ClientSession,
    topic: str,
    partitions: int | None,
    config: dict[str, str],
    delete_config: tuple[str, ...],
    as_json: bool,
) -> None:
    """Change a topic's settings, or add partitions."""
    if both := config.keys() & delete_config:
        raise click.UsageError(f"{min(both)!r} cannot be both set and deleted.")
    changes = config | dict.fromkeys(delete_config)
    if not changes and partitions is None:
        raise click.UsageError("Give --partitions, --config or --delete-config.")
    count = len(topics.describe_topic(session, topic).partitions)
    if partitions is not None and partitions < count:
        raise ArgumentError(f"topic {topic!r} has {count} partitions, and can only gain more")
    if changes:
        configs.alter(session, topic, changes)
    if partitions is not None and partitions > count:
        topics.add_partitions(session, topic, partitions)
    if as_json:
        print_json(_summary(topics.describe_topic(session, topic)))
    else:
        say(f"Altered topic {topic}.")


@command.command()
@topic_argument("names", metavar="[SOURCE] TARGET", nargs=-1, required=True)
@filter_options
@repartition_option
@json_option
@with_session
def copy(
    session: ClientSession, names: tuple[str, ...], repartition: bool, as_json: bool, **filters: Any
) -> None:
    """Append the records of SOURCE that match to TARGET, whole and in the same partitions.

    A TARGET that does not exist is created like SOURCE.
    """
    *sources, target = names
    if len(sources) > 1 or target in sources:
        raise click.UsageError("Give one SOURCE, or a --pattern, and another topic as TARGET.")
    search = Search(session, to_query(sources[0] if sources else None, **filters), but=target)
    counts = {name: len(topics.describe_topic(session, name).partitions) for name in search.sources}
    if counts and not topics.exists(session, target):
        widest = max(counts, key=counts.__getitem__)
        config = _settings_of_a_copy(session, widest)
        topics.create_topic(session, target, partitions=counts[widest], config=config)
    sender = Sender(session, target)
    if not repartition:
        highest = max((max(each) for each in search.sources.values()), default=0)
        if highest >= sender.partitions:
            raise ArgumentError(sender.lacking(highest))
        if set(counts.values()) - {sender.partitions}:
            warn(
                f"{target!r} has another number of partitions, so a key's copies may not be where "
                "producers put that key; --repartition places records by their keys"
            )
    with sender.counting():
        for batch in search.batches():
            sender.send([_copy_of(record, repartition) for record in batch])
    print_result(as_json, sender.summary(), f"Records copied to {target}: {sender.count}")


def _settings_of_a_copy(session: ClientSession, source: str) -> dict[str, str | None]:
    """Without those that would replace or refuse old timestamps."""
    settings = configs.overrides(session, source)
    return {k: v for k, v in settings.items() if not k.startswith("message.timestamp.")}


def _copy_of(record: Record, repartition: bool) -> Outgoing:
    return Outgoing(
        f"offset {record.offset} of partition {record.partition} of {record.topic!r}",
        ProducerRecord(record.value, record.key, record.headers, record.timestamp_ms),
        None if repartition else record.partition,
    )


@command.command()
@topic_argument("names", metavar="TOPIC...", nargs=-1, required=True)
@json_option
@with_session
def delete(session: ClientSession, names: tuple[str, ...], as_json: bool) -> None:
    """Delete topics and their records. If one does not exist, none is deleted."""
    for name in names:
        topics.describe_topic(session, name)
    topics.delete_topics(session, names)
    print_result(as_json, {"deleted": names}, *(f"Deleted topic {name}." for name in names))


def _summary(topic: topics.TopicDescription) -> dict[str, object]:
    return {
        "name": topic.name,
        "id": topics.id_text(topic),
        "internal": topic.internal,
        "partitions": len(topic.partitions),
        "replication_factor": min((len(each.replicas) for each in topic.partitions), default=0),
    }
