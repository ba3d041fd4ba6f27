"""The partitions of one reader's fetches. A request costs only as much as what has changed."""

from collections.abc import Callable

from tinybroker.replication.reading import URGENT, FindLeader, Reading
from tinybroker_protocol.messages.fetch_request import FetchRequest
from tinybroker_protocol.messages.fetch_response import FetchableTopicResponse

_FIRST_VERSION_WITH_TOPIC_IDS = 13
_READ_COMMITTED = 1


def uses_topic_ids(version: int) -> bool:
    return version >= _FIRST_VERSION_WITH_TOPIC_IDS


class Session:
    """A fetch without a session gets one too, with id 0, which lasts for that request."""

    def __init__(self, find_leader: FindLeader, replica_id: int, by_topic_id: bool) -> None:
        self.id = 0
        self.epoch = 0
        self.used_ms = 0
        self.owner: object = None  # only it may go on with the session, or end it
        self.find_leader = find_leader
        self.by_topic_id = by_topic_id
        self.replica_id = replica_id
        self.replica_epoch = -1
        self.committed_only = False
        self.min_bytes = 0
        self.readings: dict[tuple[str | bytes, int], Reading] = {}
        self.on_change: Callable[[], None] | None = None  # set by a request that waits
        self._changed: dict[Reading, None] = {}  # in the order in which they are served
        self._awaiting_metadata: dict[Reading, None] = {}

    def update(self, request: FetchRequest) -> None:
        self.replica_epoch = request.replica_state.replica_epoch
        self.committed_only = request.isolation_level == _READ_COMMITTED and self.replica_id < 0
        self.min_bytes = request.min_bytes
        for topic in request.topics:
            name = topic.topic_id if self.by_topic_id else topic.topic
            for position in topic.partitions:
                reading = self.readings.get((name, position.partition))
                if reading is None:
                    reading = self.readings[name, position.partition] = Reading(
                        self, name, position
                    )
                else:
                    reading.move(position)
                self._changed[reading] = None
        for forgotten in request.forgotten_topics_data:
            name = forgotten.topic_id if self.by_topic_id else forgotten.topic
            for index in forgotten.partitions:
                if (reading := self.readings.pop((name, index), None)) is not None:
                    reading.forget()
                    self._changed.pop(reading, None)
                    self._awaiting_metadata.pop(reading, None)

    def mark(self, reading: Reading, *, wake: bool) -> None:
        self._changed[reading] = None
        if wake and self.on_change is not None:
            self.on_change()

    def metadata_changed(self) -> None:
        awaiting, self._awaiting_metadata = self._awaiting_metadata, {}
        for reading in awaiting:
            self.mark(reading, wake=True)

    def look(self) -> bool:
        """Whether there is enough to answer with. This is also when followers are counted."""
        size = 0
        looked: dict[Reading, int | None] = {}
        # Counting a follower can commit records, and so change further partitions meanwhile.
        while unseen := [reading for reading in self._changed if reading not in looked]:
            for reading in unseen:
                available = looked[reading] = reading.look()
                if available is None:
                    del self._changed[reading], looked[reading]
                    continue
                size += available
                if reading.error and reading.awaits_metadata:
                    self._awaiting_metadata[reading] = None
        return size >= min(self.min_bytes, URGENT)

    def answer(self, max_bytes: int) -> list[FetchableTopicResponse]:
        """Call this in the same turn as `look`."""
        topics: list[FetchableTopicResponse] = []
        last_topic: str | bytes | None = None
        first = True
        for reading in list(self._changed):
            answer = reading.answer(max_bytes, at_least_one=first)
            if answer is None:
                continue
            if answer.records:
                max_bytes -= len(answer.records)
                first = False
                del self._changed[reading]  # to the back, so that no partition starves
                self._changed[reading] = None
            elif reading.error and reading.awaits_metadata:
                del self._changed[reading]
            if reading.topic != last_topic:
                last_topic = reading.topic
                topics.append(
                    FetchableTopicResponse(topic=last_topic)
                    if isinstance(last_topic, str)
                    else FetchableTopicResponse(topic_id=last_topic)
                )
            topics[-1].partitions.append(answer)
        return topics

    def close(self) -> None:
        for reading in self.readings.values():
            reading.forget()
        self.readings.clear()
        self._changed.clear()
        self._awaiting_metadata.clear()
