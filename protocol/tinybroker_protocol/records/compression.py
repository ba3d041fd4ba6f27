"""Kafka's four codecs, in the framings that its Java client reads."""

import struct
from typing import Any

from tinybroker_protocol.codec import Buffer
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.records.header import Compression

MAX_DECOMPRESSED_BYTES = 128 * 1024 * 1024

# The xerial framing of snappy: this header, then raw blocks, each after its length.
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 * 1024

_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_INDEPENDENT_BLOCKS = 0x20
_LZ4_BLOCK_CHECKSUMS = 0x10
_LZ4_CONTENT_SIZE = 0x08
_LZ4_CONTENT_CHECKSUM = 0x04
_LZ4_DICTIONARY = 0x01


class DecompressionLimitError(KafkaError):
    """The records expand to more bytes than the caller allows."""


def compress(codec: Compression, data: Buffer, level: int | None = None) -> Buffer:
    """`level` is as in Kafka's `compression.<codec>.level`; None is its default."""
    if codec == Compression.NONE:
        return data
    cramjam = _cramjam()
    if codec == Compression.SNAPPY:
        return _compress_xerial(memoryview(data))
    if codec == Compression.GZIP:
        return bytes(cramjam.gzip.compress(data, 6 if level in (None, -1) else level))
    if codec == Compression.ZSTD:
        return bytes(cramjam.zstd.compress(data, 3 if level is None else level))
    # Kafka's default level, 9, stands for the fast compressor, which the library calls 0.
    level = 0 if level in (None, 9) else level
    compressor = cramjam.lz4.Compressor(level, content_checksum=False, block_linked=False)
    compressor.compress(bytes(data))
    return bytes(compressor.finish())


def decompress(codec: Compression, data: Buffer, limit: int = MAX_DECOMPRESSED_BYTES) -> Buffer:
    """Never holds much more than `limit` bytes of output, whatever the data claims."""
    if codec == Compression.NONE:
        return data
    cramjam = _cramjam()
    try:
        if codec == Compression.SNAPPY:
            return _decompress_snappy(memoryview(data), limit)
        if codec == Compression.GZIP:
            return memoryview(cramjam.gzip.decompress(data, max_output_size=limit))
        if codec == Compression.ZSTD:
            return memoryview(cramjam.zstd.decompress(data, max_output_size=limit))
        _check_lz4_frame(data)
        return memoryview(cramjam.lz4.decompress(data, max_output_size=limit))
    except cramjam.OutputLimitExceededError:
        problem = f"the batch's records expand to more than {limit} bytes"
        raise DecompressionLimitError(ErrorCode.MESSAGE_TOO_LARGE, problem) from None
    except (cramjam.DecompressionError, ValueError) as error:
        problem = f"the batch's records are not valid {codec.name.lower()}: {error}"
        raise KafkaError(ErrorCode.INVALID_RECORD, problem) from None


def _cramjam() -> Any:
    """Imported on first use: the library is large, and many nodes never see a compressed batch."""
    import cramjam

    return cramjam


def _compress_xerial(data: memoryview) -> bytes:
    compress_raw = _cramjam().snappy.compress_raw
    parts = [_XERIAL_HEADER]
    for start in range(0, len(data), _XERIAL_BLOCK_BYTES):
        block = compress_raw(data[start : start + _XERIAL_BLOCK_BYTES])
        parts += (len(block).to_bytes(4), block)
    return b"".join(parts)


def _decompress_snappy(data: memoryview, limit: int) -> Buffer:
    """The Java client writes the xerial framing; librdkafka writes one raw block."""
    decompress_raw = _cramjam().snappy.decompress_raw
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        return memoryview(decompress_raw(data, max_output_size=limit))
    output = bytearray()
    position = 0
    while position < len(data):
        if data[position : position + len(_XERIAL_MAGIC)] == _XERIAL_MAGIC:
            position += len(_XERIAL_HEADER)  # Streams may be concatenated.
            continue
        start = position + 4
        position = start + int.from_bytes(data[position:start])
        if position > len(data):
            raise ValueError("a block is cut short")
        block = decompress_raw(data[start:position], max_output_size=limit - len(output))
        output += memoryview(block)
    return output


def _check_lz4_frame(data: Buffer) -> None:
    """Refuse what is valid LZ4 but would stop every Java consumer of the partition."""
    if len(data) < 7 or data[:4] != _LZ4_MAGIC:
        raise ValueError("the frame's header is missing")
    flags = data[4]
    if flags & _LZ4_DICTIONARY or not flags & _LZ4_INDEPENDENT_BLOCKS:
        raise ValueError("Kafka's clients read only independent blocks")
    position = 15 if flags & _LZ4_CONTENT_SIZE else 7
    while size := int.from_bytes(data[position : position + 4], "little"):
        position += (8 if flags & _LZ4_BLOCK_CHECKSUMS else 4) + (size & 0x7FFF_FFFF)
    if position + (8 if flags & _LZ4_CONTENT_CHECKSUM else 4) != len(data):
        raise ValueError("the data is not exactly one frame")
