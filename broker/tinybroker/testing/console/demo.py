"""A small, steady load on one partition, so that a fault has something to happen to."""

import json
import threading

from tinybroker import real_time
from tinybroker.client import topics
from tinybroker.console.calls import Json
from tinybroker.console.sessions import ConsoleSession
from tinybroker.errors import BrokerError, TinybrokerError, check
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.produce_request import (
    PartitionProduceData,
    ProduceRequest,
    TopicProduceData,
)

TOPIC = "demo-load"
_CONFIG = {"retention.bytes": 16 << 20, "segment.bytes": 1 << 20}
_RECORDS_PER_BATCH = 2
_PAUSE_S = 0.2
_TIMEOUT_MS = 1000


class DemoLoad:
    """A producer that never retries, so that each failed write shows.

    Like a real one, it stays with a leader until that refuses a write.
    """

    def __init__(self, admin: ConsoleSession, session: ConsoleSession, acks: str) -> None:
        """It sends on `session`, and closes that when it stops."""
        try:
            topics.create_topic(admin, TOPIC, partitions=1, config=_CONFIG)
        except BrokerError as error:
            if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                raise
        self._session = session
        self._acks = acks
        self._acknowledged = self._failed = 0
        self._failure: str | None = None
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="tinybroker-demo", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def state(self) -> Json:
        return {
            "topic": TOPIC,
            "running": not self._stopped.is_set(),
            "acks": self._acks,
            "acknowledged": self._acknowledged,
            "failed": self._failed,
            "failure": self._failure,
        }

    def _run(self) -> None:
        with self._session:
            while not self._stopped.wait(_PAUSE_S):
                try:
                    self._send()
                except (OSError, TinybrokerError) as error:
                    self._failed, self._failure = self._failed + _RECORDS_PER_BATCH, str(error)
                    self._session.try_elsewhere()
                else:
                    self._acknowledged += _RECORDS_PER_BATCH
                    self._failure = None

    def _send(self) -> None:
        session, first = self._session, self._acknowledged + self._failed
        batch = records.build_batch(
            [
                records.Record(
                    f"sensor-{number % 5}".encode(),
                    json.dumps({"sequence": number, "acks": self._acks}).encode(),
                    real_time.wall_ms(),
                )
                for number in range(first, first + _RECORDS_PER_BATCH)
            ]
        )
        data = TopicProduceData(
            name=TOPIC,
            topic_id=session.topic(TOPIC).topic_id,
            partition_data=[PartitionProduceData(index=0, records=batch)],
        )
        acks = -1 if self._acks == "all" else 1
        request = ProduceRequest(acks=acks, timeout_ms=_TIMEOUT_MS, topic_data=[data])
        response = session.call(request, session.leader(TOPIC, 0))
        (answer,) = response.responses[0].partition_responses
        check(answer.error_code, "write", answer.error_message)
