"""Kafka's encoding of messages, driven by the field tables of the generated classes."""

from tinybroker_protocol.codec.fields import ZERO_UUID, Buffer, Field
from tinybroker_protocol.codec.message import Message, Request
from tinybroker_protocol.codec.primitives import DecodeError, ElementLimitError, EncodeError
from tinybroker_protocol.codec.structure import Structure

__all__ = [
    "ZERO_UUID",
    "Buffer",
    "DecodeError",
    "ElementLimitError",
    "EncodeError",
    "Field",
    "Message",
    "Request",
    "Structure",
]
