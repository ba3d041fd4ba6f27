"""Sending a record that was typed, or one that is in a topic already."""

from tinybroker.client import topics
from tinybroker.client.writer import ProducerRecord, Writer
from tinybroker.console.browsing import find_record
from tinybroker.console.calls import ConsoleCall, Json
from tinybroker.console.registry import ConsoleRegistry
from tinybroker.errors import ArgumentError
from tinybroker.schemas.framing import frame
from tinybroker.schemas.schema import InvalidRecordError
from tinybroker_protocol.records import partition_for_key


def send(call: ConsoleCall) -> Json:
    topic = call.text("topic")
    headers = [(name, value.encode()) for name, value in call.pairs("headers", "header")]
    record = ProducerRecord(_value(call, topic), call.text("key", "").encode() or None, headers)
    return _append(call, topic, call.optional_number("partition"), record)


def send_again(call: ConsoleCall) -> Json:
    """The same bytes, with the time of sending."""
    found = find_record(call).record
    record = ProducerRecord(found.value, found.key, found.headers)
    return _append(call, call.text("to"), call.optional_number("to_partition"), record)


def _append(call: ConsoleCall, topic: str, partition: int | None, record: ProducerRecord) -> Json:
    """A mistyped name must not create a topic. A key goes where Java's producer would put it."""
    count = len(topics.describe_topic(call.session, topic).partitions)
    if partition is None:
        partition = 0 if record.key is None else partition_for_key(record.key, count)
    offset = Writer(call.session).append(topic, partition, [record])
    return {"partition": partition, "offset": offset}


def _value(call: ConsoleCall, topic: str) -> bytes | None:
    kind = call.choice("format", ("text", "hex", "schema", "tombstone"))
    text = call.long_text("value")
    if kind == "tombstone":
        return None
    if kind == "schema":
        return _by_schema(ConsoleRegistry(call), f"{topic}-value", text)
    try:
        return bytes.fromhex(text) if kind == "hex" else text.encode()
    except ValueError:
        wanted = "pairs of hex digits, such as 00 ff 1a" if kind == "hex" else "valid Unicode"
        raise ArgumentError(f"the value is not {wanted}") from None


def _by_schema(registry: ConsoleRegistry, subject: str, text: str) -> bytes:
    latest = registry.version(subject, "latest")
    schema = registry.parse_registered(latest)
    try:
        value = schema.read_json(text)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ArgumentError(f"the value is not JSON ({error})") from None
    try:
        return frame(latest["id"], schema.encode(value))
    except (InvalidRecordError, RecursionError) as error:
        version = f"version {latest['version']} of {subject!r}"
        raise ArgumentError(f"the value does not fit {version}: {error}") from None
