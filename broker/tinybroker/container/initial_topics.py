"""KAFKA_CREATE_TOPICS: the topics that are to exist when the container is healthy."""

import re

from tinybroker.config.setting import ConfigError, quote
from tinybroker.config.topic_names import name_problem
from tinybroker.errors import StartupError
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_topics_request import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)

_TIMEOUT_MS = 60_000
_ATTEMPT_MS = 5_000
_PAUSE_MS = 200
_ENTRY = re.compile(r"([^:]+):([1-9][0-9]{0,8}):([1-9][0-9]{0,3})(?::(compact|delete))?")
_DONE = (ErrorCode.NONE, ErrorCode.TOPIC_ALREADY_EXISTS)
# The other nodes of a new cluster may still be starting.
_RETRIABLE = (
    ErrorCode.INVALID_REPLICATION_FACTOR,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.NOT_CONTROLLER,
)


def parse_topics(text: str, separator: str) -> list[CreatableTopic]:
    topics: dict[str, CreatableTopic] = {}
    for entry in filter(None, map(str.strip, re.split(f"{re.escape(separator)}|\n", text))):
        match = _ENTRY.fullmatch(entry)
        if match is None:
            raise ConfigError(
                f"KAFKA_CREATE_TOPICS: {quote(entry)} is not NAME:PARTITIONS:REPLICAS[:compact]"
            )
        name, partitions, replicas, policy = match.groups()
        if problem := "it is named twice" if name in topics else name_problem(name):
            raise ConfigError(f"KAFKA_CREATE_TOPICS: {quote(name)}: {problem}")
        topics[name] = CreatableTopic(
            name=name,
            num_partitions=int(partitions),
            replication_factor=int(replicas),
            configs=[CreatableTopicConfig(name="cleanup.policy", value=policy)] if policy else [],
        )
    return list(topics.values())


async def create_topics(node: BrokerServer, topics: list[CreatableTopic]) -> None:
    clock = node.ports.clock
    deadline_ms = clock.monotonic_ms() + _TIMEOUT_MS
    for topic in topics:
        while topic.name not in node.components.metadata.image.topics:
            error = await _attempt(node, topic)
            if error.code in _DONE:
                break
            if error.code not in _RETRIABLE or clock.monotonic_ms() > deadline_ms:
                raise StartupError(
                    f"KAFKA_CREATE_TOPICS: cannot create {topic.name!r}: {error.message}"
                )
            await clock.sleep(_PAUSE_MS)


async def _attempt(node: BrokerServer, topic: CreatableTopic) -> KafkaError:
    request = CreateTopicsRequest(topics=[topic], timeout_ms=_ATTEMPT_MS)
    try:
        (result,) = (await node.components.controller.administer(request, _ATTEMPT_MS)).topics
    except KafkaError as error:
        return error
    return KafkaError(result.error_code, result.error_message)
