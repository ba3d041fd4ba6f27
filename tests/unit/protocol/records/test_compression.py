import gzip
from random import Random

import lz4.frame
import pytest
import snappy
import zstandard
from kafka import codec as kafka_codec

from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records import Compression, DecompressionLimitError, compress, decompress

# Longer than one block of snappy or lz4.
DATA = " ".join(Random(1).choices(["kafka", "log", "offset", "broker"], k=30_000)).encode()


def independent_lz4(data, **options):
    return lz4.frame.compress(data, block_linked=False, **options)


FRAMINGS = {
    "gzip": (Compression.GZIP, gzip.compress(DATA)),
    "gzip members": (Compression.GZIP, gzip.compress(DATA[:9]) + gzip.compress(DATA[9:])),
    "raw snappy": (Compression.SNAPPY, snappy.compress(DATA)),
    "xerial snappy": (Compression.SNAPPY, kafka_codec.snappy_encode(DATA)),
    "xerial streams": (
        Compression.SNAPPY,
        kafka_codec.snappy_encode(DATA[:9]) + kafka_codec.snappy_encode(DATA[9:]),
    ),
    "lz4": (Compression.LZ4, independent_lz4(DATA, store_size=False)),
    "lz4 with checks": (
        Compression.LZ4,
        independent_lz4(DATA, store_size=True, block_checksum=True, content_checksum=True),
    ),
    "zstd": (Compression.ZSTD, zstandard.compress(DATA)),
    "zstd of unstated size": (
        Compression.ZSTD,
        zstandard.ZstdCompressor(write_content_size=False).compress(DATA),
    ),
}
every_framing = pytest.mark.parametrize(("codec", "data"), FRAMINGS.values(), ids=FRAMINGS)


@every_framing
def test_data_expands_up_to_the_limit_and_no_further(codec, data):
    assert decompress(codec, memoryview(data), len(DATA)) == DATA
    with pytest.raises(DecompressionLimitError, match=f"more than {len(DATA) - 1} bytes") as raised:
        decompress(codec, data, len(DATA) - 1)
    assert raised.value.code == ErrorCode.MESSAGE_TOO_LARGE


@every_framing
def test_data_that_is_cut_is_refused(codec, data):
    for size in (3, len(data) // 2, len(data) - 1):
        with pytest.raises(KafkaError, match=f"INVALID_RECORD.*not valid {codec.name.lower()}"):
            decompress(codec, data[:size])


@every_framing
def test_garbled_data_is_refused_or_stays_within_the_limit(codec, data):
    random = Random(2)
    for _ in range(150):
        garbled = bytearray(data)
        garbled[random.randrange(random.choice([24, len(data)]))] = random.randrange(256)
        try:
            assert len(decompress(codec, garbled, len(DATA))) <= len(DATA)
        except KafkaError as error:
            assert error.code in (ErrorCode.INVALID_RECORD, ErrorCode.MESSAGE_TOO_LARGE)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (lz4.frame.compress(DATA, block_linked=True), "only independent blocks"),
        (independent_lz4(b"one") + independent_lz4(b"two"), "exactly one frame"),
    ],
    ids=["linked blocks", "two frames"],
)
def test_lz4_that_a_java_consumer_could_not_read_is_refused(data, problem):
    with pytest.raises(KafkaError, match=problem):
        decompress(Compression.LZ4, data)


@pytest.mark.parametrize(
    ("codec", "low", "high"),
    [(Compression.GZIP, 1, 9), (Compression.LZ4, 9, 17), (Compression.ZSTD, -131072, 19)],
)
def test_the_level_decides_how_small_the_output_is(codec, low, high):
    quick, small = compress(codec, DATA, low), compress(codec, DATA, high)
    assert len(small) < len(quick)
    assert decompress(codec, quick) == decompress(codec, small) == DATA
