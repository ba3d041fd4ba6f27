"""Frames put together by hand, for what the codec would refuse to encode."""

import struct

NULL_CLIENT_ID = struct.pack(">h", -1)


def frame(api_key, version, body=b"", *, client_id=NULL_CLIENT_ID):
    """A flexible version's `body` starts with the header's count of tagged fields."""
    content = struct.pack(">hhi", api_key, version, 1) + client_id + body
    return struct.pack(">i", len(content)) + content
