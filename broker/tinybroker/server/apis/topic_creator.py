"""Topics that are created on first use: the internal ones, and those that clients ask about."""

import asyncio
import logging
from collections.abc import Iterable

from tinybroker.config.broker import MIB, BrokerConfig
from tinybroker.config.internal_topics import COMPACTED
from tinybroker.controller.link import ControllerLink
from tinybroker.coordinators.registry import INTERNAL_TOPICS
from tinybroker.metadata.cache import MetadataCache
from tinybroker.metadata.image import TopicImage
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks, shielded
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_topics_request import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)

logger = logging.getLogger(__name__)

MAX_PENDING = 10_000
BATCH_PARTITIONS = 1_000
TIMEOUT_MS = 5_000
_REMEMBERED_FAILURES = 100


class AutoTopicCreationManager:
    """Gathers the names that are wanted into one request to the controller at a time."""

    def __init__(
        self, link: ControllerLink, metadata: MetadataCache, tasks: Tasks, clock: Clock
    ) -> None:
        self._link = link
        self._metadata = metadata
        self._tasks = tasks
        self._clock = clock
        self._pending: dict[str, asyncio.Future[KafkaError | None]] = {}
        self._logged: dict[tuple[str, int], None] = {}

    def request(self, name: str) -> None:
        """Start to create the topic, unless it exists or too many are under way."""
        if name in self._metadata.image.topics or name in self._pending:
            return
        if not self._pending:
            self._tasks.spawn(self._create_pending())
        if len(self._pending) < MAX_PENDING:
            self._pending[name] = asyncio.get_running_loop().create_future()

    async def ensure(self, name: str) -> TopicImage:
        """The topic, usable on every node if it had to be created. Raises `KafkaError`."""
        self.request(name)
        attempt = self._pending.get(name)
        error = None if attempt is None else await shielded(attempt)
        topic = self._metadata.image.topics.get(name)
        if topic is None:
            raise error or KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, "Not created yet.")
        return topic

    async def attempt(self, names: Iterable[str], timeout_ms: int) -> None:
        """Request the topics, and wait a while for that to succeed or fail."""
        deadline_ms = self._clock.monotonic_ms() + timeout_ms
        attempts = []
        for name in names:
            self.request(name)
            if name in self._pending:
                attempts.append(self._pending[name])
        for attempt in attempts:
            if not await self._clock.wait(attempt, deadline_ms - self._clock.monotonic_ms()):
                return

    async def _create_pending(self) -> None:
        while self._pending:
            batch = self._next_batch()
            request = CreateTopicsRequest(topics=batch, timeout_ms=TIMEOUT_MS)
            try:
                response = await self._link.administer(request, TIMEOUT_MS)
                errors = {
                    result.name: KafkaError(result.error_code, result.error_message)
                    for result in response.topics
                    if result.error_code not in (ErrorCode.NONE, ErrorCode.TOPIC_ALREADY_EXISTS)
                }
            except KafkaError as error:
                errors = {topic.name: error for topic in batch}
            for topic in batch:
                self._pending.pop(topic.name).set_result(errors.get(topic.name))
            if errors:
                self._log_failure(*next(iter(errors.items())))

    def _next_batch(self) -> list[CreatableTopic]:
        config = self._metadata.broker_config()
        batch: list[CreatableTopic] = []
        partitions = 0
        for name in self._pending:
            topic = _creatable(name, config)
            partitions += abs(topic.num_partitions)
            if batch and partitions > BATCH_PARTITIONS:
                break
            batch.append(topic)
        return batch

    def _log_failure(self, name: str, error: KafkaError) -> None:
        """Once, since a client asks again many times a second."""
        if (name, error.code) not in self._logged:
            if len(self._logged) == _REMEMBERED_FAILURES:
                del self._logged[next(iter(self._logged))]
            self._logged[name, error.code] = None
            logger.warning("Cannot create the topic %r on first use: %s", name, error)


def _creatable(name: str, config: BrokerConfig) -> CreatableTopic:
    settings: dict[str, object] = {}
    if internal := INTERNAL_TOPICS.get(name):
        partitions, factor, segment_bytes, own_settings = internal.layout(config)
        size_name = "segment.bytes" if segment_bytes >= MIB else "internal.segment.bytes"
        settings = {**COMPACTED, size_name: segment_bytes, **own_settings}
    else:
        # What this node was not told is left to the controller, as in Kafka.
        partitions = config.num_partitions if config.is_set("num.partitions") else -1
        chosen = config.is_set("default.replication.factor")
        factor = config.default_replication_factor if chosen else -1
    return CreatableTopic(
        name=name,
        num_partitions=partitions,
        replication_factor=factor,
        configs=[CreatableTopicConfig(name=k, value=str(v)) for k, v in settings.items()],
    )
