"""Answers reduced to what two brokers have to agree on."""

import time

from tests.compat.differential.differences import Difference
from tests.support.batches import read_batches
from tinybroker_protocol.codec import ZERO_UUID, Structure
from tinybroker_protocol.errors import ErrorCode

# Fields that hold a text for people, an address, or a measure of the machine.
MASKED_FIELDS = {
    "client_host",
    "documentation",
    "host",
    "log_dir",
    "port",
    "throttle_time_ms",
}

# Fields that hold an id of the broker's choosing, and the kind of that id.
ID_FIELDS = {
    "cluster_id": "cluster",
    "leader": "member",
    "member_id": "member",
    "ongoing_txn_producer_id": "producer",
    "producer_id": "producer",
    "replica_directory_id": "directory",
    "session_id": "session",
    "topic_id": "topic",
}
# What Kafka puts here beside an error depends on how far the request got, and no client reads it.
BESIDE_AN_ERROR = Difference("fields-beside-an-error", "aborted_transactions", "log_start_offset")
# Of a message only whether it is null counts: some clients take any text, even "", for an error.
MESSAGES = ("error_message", "batch_index_error_message", "acknowledge_error_message")
EXPLAINED = Difference("explained-error")
_NO_ID = (None, "", -1, ZERO_UUID)
_NOW_MARGIN_MS = 600_000


def fields_of(value):
    """The fields of a message or a named tuple, or None for anything else."""
    is_message = isinstance(value, Structure)
    names = type(value).__slots__ if is_message else getattr(value, "_fields", None)
    return None if names is None else {name: getattr(value, name) for name in names}


def outline(value):
    """A message for a report: without the fields that have their defaults, or long bytes."""
    if isinstance(value, Structure):
        defaults = fields_of(type(value)())
        fields = [f"{n}={outline(v)}" for n, v in fields_of(value).items() if v != defaults[n]]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, list):
        return f"[{', '.join(map(outline, value))}]"
    if isinstance(value, bytes | bytearray | memoryview) and len(value) >= len(ZERO_UUID):
        return f"<{len(value)} bytes>"
    return repr(value)


def error_codes(value):
    """Every error anywhere in a response."""
    if isinstance(value, list):
        return {code for each in value for code in error_codes(each)}
    codes = set()
    for name, field in (fields_of(value) or {}).items():
        if name.endswith("error_code"):
            codes |= {ErrorCode(field)} - {ErrorCode.NONE}
        else:
            codes |= error_codes(field)
    return codes


class Reducer:
    """Reduces the answers of one run to plain values. `token` is in all of that run's names."""

    def __init__(self, token):
        self._token = token
        self._aliases = {}

    def reduce(self, value, *, ordered=False, without=(), field=None):
        def inner(each, field):
            return self.reduce(each, ordered=ordered, without=without, field=field)

        if field == "records" and isinstance(value, bytes | bytearray | memoryview):
            value = tuple(read_batches(value))
        if (fields := value if isinstance(value, dict) else fields_of(value)) is not None:
            excused = BESIDE_AN_ERROR.fields if fields.get("error_code") else ()
            return {
                inner(name, None): _message(each, fields) if name in MESSAGES else inner(each, name)
                for name, each in fields.items()
                if name not in MASKED_FIELDS and name not in without and name not in excused
            }
        if isinstance(value, list | tuple | set):
            items = [inner(each, field) for each in value]
            in_order = isinstance(value, tuple) or (ordered and isinstance(value, list))
            return items if in_order else sorted(items, key=repr)
        return self._scalar(value, field)

    def _scalar(self, value, field):
        if field in ID_FIELDS and value not in _NO_ID and (field, value) != ("session_id", 0):
            kind = ID_FIELDS[field]
            aliases = self._aliases.setdefault(kind, {})
            return aliases.setdefault(value, f"<{kind} {len(aliases)}>")
        if isinstance(value, str):
            return value.replace(self._token, "<run>")
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value).replace(self._token.encode(), b"<run>")
        if isinstance(field, str) and field.endswith("error_code"):
            return ErrorCode(value).name
        if isinstance(value, int) and abs(value - time.time() * 1000) < _NOW_MARGIN_MS:
            return "<now>"
        return value


def _message(text, fields):
    if text is None:
        return None
    is_error = fields.get("error_code") or fields.get("acknowledge_error_code")
    return EXPLAINED.name if is_error else "<not null>"


def disagreements(kafka, ours, path="answer"):
    """One line for each place where two reduced answers differ."""
    if isinstance(kafka, dict) and isinstance(ours, dict) and kafka.keys() == ours.keys():
        places = [(kafka[name], ours[name], f"{path}.{name}") for name in kafka]
    elif isinstance(kafka, list) and isinstance(ours, list) and len(kafka) == len(ours):
        places = [(kafka[n], ours[n], f"{path}[{n}]") for n in range(len(kafka))]
    else:
        agree = kafka == ours or (kafka, ours) == (None, EXPLAINED.name)
        return [] if agree else [f"{path}: Kafka {kafka!r:.600}, ours {ours!r:.600}"]
    return [line for place in places for line in disagreements(*place)]
