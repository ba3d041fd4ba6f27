import pytest

from tinybroker_protocol.codec import DecodeError, EncodeError, Field, Message, Structure
from tinybroker_protocol.codec.primitives import MAX_ELEMENTS, read_varint, varint
from tinybroker_protocol.errors import ErrorCode, KafkaError


class Inner(Structure):
    number = Field("int32", default=-1)


class Sample(Message):
    MIN_VERSION = 0
    MAX_VERSION = 2
    FIRST_FLEXIBLE_VERSION = 1

    name = Field("string", nullable="2+")
    numbers = Field(["int8"])
    added = Field("int8", "2+", default=7)
    inner = Field(Inner, "1+", tag=3)


class Texts(Message):
    MIN_VERSION = MAX_VERSION = FIRST_FLEXIBLE_VERSION = 0

    error_message = Field("string")
    first = Field(["int8"])
    second = Field(["int8"])


def test_defaults_are_not_shared_between_messages():
    for make in (Sample, lambda: Sample.decode(b"\x01\x01\x00", 1)):
        first = make()
        first.numbers.append(1)
        first.inner.number = 5
        assert repr(make()) == "Sample(name='', numbers=[], added=7, inner=Inner(number=-1))"


def test_a_misspelt_field_is_an_error():
    with pytest.raises(TypeError, match=r"Sample.*'nmae'"):
        Sample(nmae="a")
    with pytest.raises(AttributeError):
        Sample().nmae = "a"


def test_messages_differ_when_any_field_or_the_type_does():
    assert Sample(name="a") == Sample(name="a")
    assert Sample(inner=Inner(number=1)) != Sample()
    assert Sample() != Texts()


def test_a_field_that_a_version_lacks_is_left_out_and_read_as_its_default():
    data = Sample(name="a", numbers=[1], added=9, inner=Inner(number=2)).encode(0)
    assert data == b"\x00\x01a\x00\x00\x00\x01\x01"
    assert Sample.decode(data, 0) == Sample(name="a", numbers=[1])


def test_a_tagged_field_is_written_only_when_it_differs_from_its_default():
    assert Sample().encode(1) == b"\x01\x01\x00"
    assert Sample(inner=Inner(number=2)).encode(1) == b"\x01\x01\x01\x03\x05\0\0\0\x02\0"


def test_unknown_tags_and_trailing_bytes_are_skipped():
    data = b"\x01\x01" + b"\x03" + b"\x00\x02ab" + b"\x03\x05\0\0\0\x02\0" + b"\x80\x01\x00"
    assert Sample.decode(data + b"more", 1) == Sample(inner=Inner(number=2))


def test_a_tagged_field_cannot_read_beyond_its_own_size():
    with pytest.raises(DecodeError, match="cut short"):
        Sample.decode(b"\x01\x01\x01\x03\x02\0\0\0\x02\0", 1)


def test_null_is_refused_and_written_as_empty_where_a_version_forbids_it():
    assert Sample.decode(Sample(name=None).encode(2), 2).name is None
    assert Sample.decode(Sample(name=None).encode(1), 1).name == ""
    with pytest.raises(DecodeError, match="Sample v1: name is null"):
        Sample.decode(b"\x00\x01\x00", 1)


@pytest.mark.parametrize("version", [-1, 3])
def test_a_version_outside_the_schema_is_refused(version):
    with pytest.raises(DecodeError, match=f"no version {version}"):
        Sample.decode(b"\x01\x01\x07\x00", version)
    with pytest.raises(ValueError, match=f"no version {version}"):
        Sample().encode(version)


def test_a_count_beyond_the_bytes_left_is_refused_by_name():
    with pytest.raises(DecodeError, match="numbers claims 2147483647 elements, with 1 bytes left"):
        Sample.decode(b"\x00\x00\x7f\xff\xff\xff\x00", 0)
    with pytest.raises(DecodeError, match="tagged fields claims 100 elements"):
        Sample.decode(b"\x01\x01\x64\x00\x00", 1)


def test_the_arrays_of_one_message_share_a_limit():
    half = [0] * (MAX_ELEMENTS // 2)
    assert Texts.decode(Texts(first=half, second=half).encode(0), 0).second == half
    with pytest.raises(DecodeError, match="second takes the message over the limit"):
        Texts.decode(Texts(first=half, second=[*half, 0]).encode(0), 0)


def test_bytes_that_are_not_utf8_are_replaced_unless_the_string_would_outgrow_the_format():
    assert Sample.decode(b"\x03a\xff\x01\x00", 1).name == "a\ufffd"
    assert Sample.decode(Sample(name="a" * 32767).encode(1), 1).name == "a" * 32767
    for text in (b"\xff" * 11_000, b"a" * 32768):
        with pytest.raises(DecodeError, match="name is longer than 32767 bytes"):
            Sample.decode(varint(len(text) + 1) + text + b"\x01\x00", 1)


def test_an_overlong_error_message_is_cut_and_any_other_string_refused():
    data = Texts(error_message="é" * 20_000).encode(0)
    assert Texts.decode(data, 0).error_message == "é" * 16_383
    with pytest.raises(EncodeError, match="name takes 40000 bytes"):
        Sample(name="é" * 20_000).encode(0)


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (127, b"\x7f"),
        (128, b"\x80\x01"),
        (16_383, b"\xff\x7f"),
        (16_384, b"\x80\x80\x01"),
        (2**32 - 1, b"\xff\xff\xff\xff\x0f"),
    ],
)
def test_a_varint_takes_seven_bits_a_byte(value, data):
    assert varint(value) == data
    assert read_varint(data, 0) == (value, len(data))


def test_an_endless_varint_is_refused():
    with pytest.raises(DecodeError, match="longer than five bytes"):
        Sample.decode(b"\x80" * 100, 1)


def test_an_error_names_its_code_and_an_unknown_code_is_a_server_error():
    assert str(KafkaError(2, "why")) == "CORRUPT_MESSAGE: why"
    assert KafkaError(30_000).code is ErrorCode.UNKNOWN_SERVER_ERROR
