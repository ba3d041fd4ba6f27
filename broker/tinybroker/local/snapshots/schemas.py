"""The schema registry in a snapshot: the live records of its compacted topic, so ids stay."""

import base64
from collections.abc import Sequence

from tinybroker.client.reader import read_topic
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.coordinators.schemas.state import TOPIC, SchemasState
from tinybroker.errors import BrokerError
from tinybroker.local.snapshots.file import SavedRecord
from tinybroker_protocol.codec import DecodeError
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import NO_PRODUCER_ID


def save(session: ClientSession) -> tuple[list[SavedRecord], list[str]]:
    """The records, and any warning. A cluster without our registry has neither."""
    latest: dict[bytes, bytes | None] = {}
    try:
        for record in read_topic(session, TOPIC.name):
            latest[record.key or b""] = record.value
    except UnknownTopicError:
        return [], []
    except BrokerError as error:
        if error.code != ErrorCode.TOPIC_AUTHORIZATION_FAILED:
            raise
        return [], [f"no schemas are saved, since the user may not read {TOPIC.name!r}"]
    return [SavedRecord(_text(k), _text(v)) for k, v in latest.items() if v is not None], []


def restored(saved: Sequence[SavedRecord]) -> SchemasState:
    state = SchemasState()
    try:
        for each in saved:
            if record := TOPIC.formats.decode(*map(base64.b64decode, each)):
                state.replay(record, 0, NO_PRODUCER_ID)
    except (DecodeError, ValueError, TypeError) as error:
        message = f"its schemas are unreadable: {error}"
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, message) from None
    return state


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
