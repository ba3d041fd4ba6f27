import asyncio
from types import SimpleNamespace

import pytest

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.coordinators.groups.coordinator import GroupCoordinator
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.metadata.image import MetadataImage, TopicImage
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.server.apis import topic_creator
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.create_topics_response import (
    CreatableTopicResult,
    CreateTopicsResponse,
)


class Link:
    """A controller that creates every topic but "refused", once `open` is set."""

    def __init__(self, image):
        self.image = image
        self.requests = []
        self.open = asyncio.Event()
        self.open.set()

    async def administer(self, request, timeout_ms):
        self.requests.append(request.topics)
        await self.open.wait()
        results = []
        for topic in request.topics:
            if topic.name == "refused":
                results.append(
                    CreatableTopicResult(name=topic.name, error_code=ErrorCode.POLICY_VIOLATION)
                )
            else:
                self.image.topics[topic.name] = TopicImage(topic.name, bytes(16))
                results.append(CreatableTopicResult(name=topic.name))
        return CreateTopicsResponse(topics=results)


def run(script, settings=None):
    """Run `script(creator, link)`, and return the topics of each request that was sent."""

    async def main():
        config, image, clock = BrokerConfig.parse(settings or {}), MetadataImage(), Clock()
        link = Link(image)
        metadata = SimpleNamespace(image=image, broker_config=lambda: config)
        tasks = Tasks(clock, lambda error: pytest.fail(repr(error)))
        await script(topic_creator.AutoTopicCreationManager(link, metadata, tasks, clock), link)
        await tasks.join()
        return link.requests

    return asyncio.run(main())


def test_those_who_want_topics_at_once_share_one_request():
    async def script(creator, link):
        topics = await asyncio.gather(*map(creator.ensure, "aab"))
        assert [topic.name for topic in topics] == ["a", "a", "b"]
        await creator.ensure("a")

    (request,) = run(script)
    assert [(t.name, t.num_partitions, t.replication_factor) for t in request] == [
        ("a", -1, -1),
        ("b", -1, -1),
    ]


def test_internal_topics_are_compacted_and_sized_by_their_settings():
    async def script(creator, link):
        await creator.attempt(
            [GroupCoordinator.TOPIC.name, TransactionCoordinator.TOPIC.name], 60_000
        )

    settings = {"offsets.topic.segment.bytes": 500, "transaction.state.log.num.partitions": 7}
    ((offsets, transactions),) = run(script, settings)
    assert (offsets.num_partitions, transactions.num_partitions) == (50, 7)
    broker = BrokerConfig.parse({})
    for topic, segment_bytes in ((offsets, 500), (transactions, 100 * 2**20)):
        overrides = {entry.name: entry.value for entry in topic.configs}
        TopicConfig.validate(broker, overrides)
        config = TopicConfig.resolve(broker, overrides)
        assert (config.compact, config.delete, config.segment_bytes) == (True, False, segment_bytes)


def test_a_refusal_reaches_every_caller_and_the_log_once(caplog):
    async def script(creator, link):
        for _ in range(2):
            with pytest.raises(KafkaError, match="POLICY_VIOLATION"):
                await creator.ensure("refused")

    assert len(run(script)) == 2
    assert len(caplog.messages) == 1


def test_a_silent_controller_holds_up_nobody_and_the_backlog_is_bounded(monkeypatch):
    monkeypatch.setattr(topic_creator, "MAX_PENDING", 2)

    async def script(creator, link):
        link.open.clear()
        await creator.attempt("abc", timeout_ms=1)
        link.open.set()

    assert [[topic.name for topic in request] for request in run(script)] == [["a", "b"]]
