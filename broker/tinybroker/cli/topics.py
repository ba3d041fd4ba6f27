"""`tinybroker topics`."""

import base64

import click

from tinybroker.cli.options import json_option, pairs, with_session
from tinybroker.cli.output import print_json, print_table, say
from tinybroker.client import configs, topics
from tinybroker.client.errors import ArgumentError
from tinybroker.client.session import Session

_COUNT = click.IntRange(1, 2**31 - 1)
_config_option = click.option(
    "--config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs,
    help="A topic setting, by Kafka's name.",
)


@click.group("topics")
def command() -> None:
    """List, create, describe, alter and delete topics."""


@command.command("list")
@click.option("--internal", is_flag=True, help="Include the broker's own topics.")
@json_option
@with_session
def list_topics(session: Session, internal: bool, as_json: bool) -> None:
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
    session: Session,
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
@click.argument("topic")
@json_option
@with_session
def describe(session: Session, topic: str, as_json: bool) -> None:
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
    say(f"Topic {topic}, id {id_text(found)}")
    for key, value in config.items():
        say(f"  {key}={value}")
    say()
    headings = ["partition", "leader", "epoch", "replicas", "isr", "start", "end"]
    print_table(headings, (list(each.values()) for each in partitions))


@command.command()
@click.argument("topic")
@click.option("--partitions", type=_COUNT, metavar="N", help="Raise the number of partitions to N.")
@_config_option
@click.option("--delete-config", multiple=True, metavar="KEY", help="Go back to the default.")
@json_option
@with_session
def alter(
    session: Session,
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
@click.argument("names", metavar="TOPIC...", nargs=-1, required=True)
@json_option
@with_session
def delete(session: Session, names: tuple[str, ...], as_json: bool) -> None:
    """Delete topics and their records. If one does not exist, none is deleted."""
    for name in names:
        topics.describe_topic(session, name)
    topics.delete_topics(session, names)
    if as_json:
        print_json({"deleted": names})
        return
    for name in names:
        say(f"Deleted topic {name}.")


def _summary(topic: topics.Topic) -> dict[str, object]:
    return {
        "name": topic.name,
        "id": id_text(topic),
        "internal": topic.internal,
        "partitions": len(topic.partitions),
        "replication_factor": min((len(each.replicas) for each in topic.partitions), default=0),
    }


def id_text(topic: topics.Topic) -> str:
    return base64.urlsafe_b64encode(topic.id).rstrip(b"=").decode()
