"""`kafka-topics`, with the options and the output that scripts rely on."""

import re

import click

from tinybroker.client import configs, topics
from tinybroker.client.session import ClientSession
from tinybroker.container.scripts.common import one_of, with_cluster
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker.local.terminal import pairs_option, printable, say
from tinybroker_protocol.errors import ErrorCode

_ACTIONS = ("list", "create", "describe", "alter", "delete")


@click.command()
@click.option("--list", is_flag=True)
@click.option("--create", is_flag=True)
@click.option("--describe", is_flag=True)
@click.option("--alter", is_flag=True, help="Add partitions.")
@click.option("--delete", is_flag=True)
@click.option("--topic", help="A name to create; otherwise a regular expression.")
@click.option("--partitions", type=int)
@click.option("--replication-factor", type=int)
@pairs_option("--config")
@click.option("--if-not-exists", is_flag=True)
@click.option("--if-exists", is_flag=True)
@click.option("--exclude-internal", is_flag=True)
@with_cluster
def command(
    session: ClientSession,
    topic: str | None,
    partitions: int | None,
    replication_factor: int | None,
    config: dict[str, str],
    if_not_exists: bool,
    if_exists: bool,
    exclude_internal: bool,
    **flags: bool,
) -> None:
    """List, create, describe, alter or delete topics. `tinybroker topics` does more."""
    action = _action(flags, topic, partitions, bool(config) or replication_factor is not None)
    if action == "create":
        try:
            topics.create_topic(
                session,
                topic or "",
                partitions=partitions,
                replication_factor=replication_factor,
                config=config,
            )
            say(f"Created topic {topic}.")
        except BrokerError as error:
            if not (if_not_exists and error.code == ErrorCode.TOPIC_ALREADY_EXISTS):
                raise
        return
    found = [each for each in _matching(session, topic) if not (exclude_internal and each.internal)]
    if topic and not found and action != "list" and not if_exists:
        raise ArgumentError(f"Topic {topic!r} does not exist as expected")
    for each in found:
        if action == "list":
            say(each.name)
        elif action == "describe":
            _describe(session, each)
        elif action == "delete":
            topics.delete_topics(session, [each.name])
        elif partitions is not None:
            topics.add_partitions(session, each.name, partitions)


def _action(flags: dict[str, bool], topic: str | None, partitions: int | None, new: bool) -> str:
    action = one_of(flags, *_ACTIONS)
    if not topic and action not in ("list", "describe"):
        raise click.UsageError(f"--{action} needs --topic.")
    if action != "create" and new:
        raise click.UsageError("--config and --replication-factor go only with --create.")
    if action != "create" and (action == "alter") != (partitions is not None):
        raise click.UsageError("--alter needs --partitions, which otherwise goes with --create.")
    return action


def _matching(session: ClientSession, pattern: str | None) -> list[topics.TopicDescription]:
    try:
        wanted = re.compile((pattern or ".*").replace(",", "|").replace(" ", "").strip("\"'"))
    except re.error as error:
        raise ArgumentError(f"--topic {pattern!r} is no regular expression: {error}") from None
    return [each for each in topics.list_topics(session) if wanted.fullmatch(each.name)]


def _describe(session: ClientSession, topic: topics.TopicDescription) -> None:
    overrides = configs.overrides(session, topic.name)
    _print_fields(
        f"Topic: {topic.name}",
        f"TopicId: {topics.id_text(topic)}",
        f"PartitionCount: {len(topic.partitions)}",
        f"ReplicationFactor: {len(topic.partitions[0].replicas)}",
        f"Configs: {','.join(f'{key}={value}' for key, value in overrides.items())}",
    )
    for each in topic.partitions:
        _print_fields(
            "",
            f"Topic: {topic.name}",
            f"Partition: {each.partition}",
            f"Leader: {'none' if each.leader is None else each.leader}",
            f"Replicas: {','.join(map(str, each.replicas))}",
            f"Isr: {','.join(map(str, each.isr))}",
        )


def _print_fields(*fields: str) -> None:
    click.echo("\t".join(map(printable, fields)))
