"""Our encoding against two that we did not write: Kafka's own, and kafka-python's."""

import importlib
import uuid
from pathlib import Path
from random import Random

import pytest

from tests.support.processes import run
from tests.support.programs import java_program
from tests.unit.protocol.samples import message_types, sample, versions
from tinybroker_protocol import framing
from tinybroker_protocol.codec import Structure
from tools.codegen.sources import own_schemas

KAFKAS_TYPES = [each for each in message_types() if each.__name__ not in own_schemas()]


def test_kafka_reads_and_writes_every_message_and_default_as_we_do():
    cases = [
        (each, version, sample(each, version, Random(seed), full=seed == 0).encode(version).hex())
        for each in KAFKAS_TYPES
        for version in versions(each)
        for seed in range(12)
    ]
    lines = "".join(f"{each.__name__} {version} {data}\n" for each, version, data in cases)
    output = run(java_program(Path(__file__).with_name("Transcode.java")), stdin=lines).stdout
    differences = {
        (each.__name__, version, answer[:200])
        for (each, version, data), answer in zip(cases, output.splitlines(), strict=True)
        if answer != f"{data} {each().encode(version).hex()}"
    }
    assert not differences


FIRST_OWN_TAG = 10_000  # of the fields that only nodes send each other, which a client must skip


def kafka_python_pairs():
    theirs = {}
    for name in ("admin", "consumer", "metadata", "producer", "sasl"):
        theirs |= vars(importlib.import_module(f"kafka.protocol.{name}"))
    return [
        pytest.param(each, theirs[each.__name__], id=each.__name__)
        for each in KAFKAS_TYPES
        if each.__name__ in theirs and each.__name__.endswith(("Request", "Response"))
    ]


@pytest.mark.parametrize(("ours", "theirs"), kafka_python_pairs())
def test_kafka_python_finds_the_same_header_and_values_in_our_frames(ours, theirs):
    common = [version for version in versions(ours) if version <= theirs.max_version]
    assert common
    for version in common:
        message = sample(ours, version, Random(5), full=True)
        if ours.__name__ == "ApiVersionsResponse":
            message.error_code = 0  # After an error it expects version 0.
        if ours.__name__.endswith("Request"):
            frame = framing.encode_request(message, version, 77, "me")
        else:
            frame = framing.encode_response(message, version, 77)
        decoded = theirs.decode(frame, version=version, header=True, framed=True)
        assert decoded.header.correlation_id == 77
        assert_same(message, decoded, version)


def assert_same(ours, theirs, version):
    if isinstance(ours, Structure):
        # By position, since it has renamed some fields.
        fields = [field for field in ours.FIELDS if (field.tag or 0) < FIRST_OWN_TAG]
        our_names = [field.name for field in fields if field.exists_in(version)]
        their_names = [name for name, f in theirs.fields.items() if f.for_version_q(version)]
        for our_name, their_name in zip(our_names, their_names, strict=True):
            assert_same(getattr(ours, our_name), getattr(theirs, their_name), version)
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, version)
    elif isinstance(theirs, set | None):  # A bit field: the numbers of its bits, or "not asked".
        assert ours % 2**32 == sum(1 << bit for bit in ({31} if theirs is None else theirs))
    else:
        assert ours == (theirs.bytes if isinstance(theirs, uuid.UUID) else theirs)
