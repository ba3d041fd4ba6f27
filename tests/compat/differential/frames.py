"""Frames put together by hand, for what the codec would refuse to encode."""

import struct

from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.messages.list_offsets_request import ListOffsetsRequest

DEFAULT_MAX_REQUEST_BYTES = 100 << 20
NEWEST = ListOffsetsRequest.MAX_VERSION
NO_TOPICS = struct.pack(">ii", -1, 0)  # a whole ListOffsets of version 1
NULL_CLIENT_ID = struct.pack(">h", -1)


def frame(api_key, version, body=b"", *, client_id=NULL_CLIENT_ID):
    """A flexible version's `body` starts with the header's count of tagged fields."""
    content = struct.pack(">hhi", api_key, version, 1) + client_id + body
    return struct.pack(">i", len(content)) + content


def list_offsets(version, body, **options):
    return frame(ApiKey.LIST_OFFSETS, version, body, **options)


MALFORMED = {
    "negative size": struct.pack(">i", -1),
    "no content": struct.pack(">i", 0),
    "one byte too large": struct.pack(">i", DEFAULT_MAX_REQUEST_BYTES + 1),
    "ssh": b"SSH-2.0-client\r\n",
    "tls": bytes.fromhex("16030100a5010000a10303"),
    "cut header": struct.pack(">ih", 2, ApiKey.LIST_OFFSETS),
    "client id past the frame": list_offsets(1, b"", client_id=struct.pack(">h", 100)),
    "unknown api": frame(999, 0),
    "negative api": frame(-1, 0),
    "removed api": frame(4, 0),
    "version too old": list_offsets(0, NO_TOPICS),
    "version too new": list_offsets(NEWEST + 1, b"\0" * 20),
    "negative version": list_offsets(-1, NO_TOPICS),
    "no body": list_offsets(1, b""),
    "cut body": list_offsets(1, NO_TOPICS[:-1]),
    "huge array": list_offsets(1, struct.pack(">ii", -1, 2**31 - 1)),
    "null array": list_offsets(1, struct.pack(">ii", -1, -1)),
    "null string": list_offsets(1, struct.pack(">iihi", -1, 1, -1, 0)),
    "string past the frame": list_offsets(1, struct.pack(">iih", -1, 1, 100)),
    "endless varint": list_offsets(6, b"\0" + struct.pack(">ib", -1, 0) + b"\xff" * 12),
}
TOLERATED = {
    "null client id": list_offsets(1, NO_TOPICS),
    "client id that is not utf-8": list_offsets(1, NO_TOPICS, client_id=b"\0\2\xff\xfe"),
    "bytes after the body": list_offsets(1, NO_TOPICS + b"extra"),
    "unknown tags": list_offsets(6, b"\1\x09\1x" + struct.pack(">ib", -1, 0) + b"\1\1\x07\2xy"),
}
