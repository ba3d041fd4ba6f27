"""Properties of every generated message, in every version."""

from random import Random

import pytest

from tests.unit.protocol.samples import message_types, sample, versions
from tinybroker_protocol.codec import DecodeError

every_message = pytest.mark.parametrize("message_type", message_types(), ids=lambda t: t.__name__)


@every_message
def test_a_message_survives_a_round_trip_from_any_kind_of_buffer(message_type):
    random = Random(1)
    for version in versions(message_type):
        for kind in (bytes, bytearray, memoryview) * 2:
            message = sample(message_type, version, random)
            assert message_type.decode(kind(message.encode(version)), version) == message


@every_message
def test_a_message_that_is_cut_anywhere_is_refused(message_type):
    for version in {message_type.MIN_VERSION, message_type.MAX_VERSION}:
        data = sample(message_type, version, Random(2), full=True).encode(version)
        for size in range(len(data)):
            with pytest.raises(DecodeError):
                message_type.decode(data[:size], version)


@every_message
def test_a_garbled_message_is_refused_or_can_be_written_again(message_type):
    random = Random(3)
    for version in versions(message_type):
        data = sample(message_type, version, random, full=True).encode(version)
        for _ in range(25):
            garbled, position = bytearray(data), random.randrange(len(data) + 1)
            garbled[position : position + 1] = random.choice(
                [b"\x00", b"\x7f", b"\x80", b"\xff", b"\xff\xff\xff\xff\x0f", random.randbytes(2)]
            )
            try:
                written = message_type.decode(garbled, version).encode(version)
            except DecodeError:
                continue
            assert message_type.decode(written, version).encode(version) == written
