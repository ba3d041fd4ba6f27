"""The loops over the records of an uncompressed batch.

mypyc compiles this module where it can, and then `i64` is a machine integer, so no value here may
pass 63 bits. `scan` and `parse` raise IndexError or ValueError on bytes that are not records, and
take a range of records at a time, because compiled code holds the GIL until it returns.
"""

from mypy_extensions import i64

# key, value, timestamp, headers, offset
RecordFields = tuple[bytes | None, bytes | None, int, tuple[tuple[str, bytes | None], ...], int]


def scan(data: bytes, position: i64, first: i64, stop: i64) -> tuple[i64, i64, i64, bool, bool]:
    """Check the layout of the records with indexes from `first` to `stop`, at least one.

    Return the position after them, the least and the greatest timestamp delta, whether all have
    keys, and whether all offset deltas are right.
    """
    least: i64 = 0
    greatest: i64 = 0
    keyed = True
    numbered = True
    index = first
    while index < stop:
        length, position = _varint(data, position)
        end = position + length
        position += 1  # The attributes, which are unused.
        delta, position = _varlong(data, position, 63)
        if delta > greatest or index == first:
            greatest = delta
        if delta < least or index == first:
            least = delta
        delta, position = _varint(data, position)
        if delta != index:
            numbered = False
        length, position = _varint(data, position)
        if length < 0:
            keyed = False
        else:
            position += length
        length, position = _varint(data, position)
        if length > 0:
            position += length
        if data[position] == 0:
            position += 1
        else:
            position = _skip_headers(data, position)
        if position != end:
            raise ValueError("a record's fields do not add up to its length")
        index += 1
    return position, least, greatest, keyed, numbered


def longest(data: bytes) -> i64:
    """The greatest length of a record, among records that `scan` has passed."""
    greatest: i64 = 0
    position: i64 = 0
    while position < len(data):
        length, position = _varint(data, position)
        position += length
        if length > greatest:
            greatest = length
    return greatest


def parse(
    data: bytes, position: i64, count: i64, base_offset: int, base_timestamp: int
) -> tuple[i64, list[RecordFields]]:
    """Read `count` records, and return the position after them with their fields."""
    records: list[RecordFields] = []
    while count > 0:
        length, position = _varint(data, position)
        end = position + length
        timestamp_delta, position = _varlong(data, position + 1, 63)
        offset_delta, position = _varint(data, position)
        key, position = _nullable_bytes(data, position)
        value, position = _nullable_bytes(data, position)
        headers, position = _headers(data, position)
        if position != end:
            raise ValueError("a record's fields do not add up to its length")
        timestamp = base_timestamp + int(timestamp_delta)
        if timestamp.bit_length() > 63:  # Wrap around, as Java does.
            timestamp = (timestamp + 2**63) % 2**64 - 2**63
        records.append((key, value, timestamp, headers, base_offset + int(offset_delta)))
        count -= 1
    return position, records


def _skip_headers(data: bytes, position: i64) -> i64:
    count, position = _header_count(data, position)
    while count > 0:
        length, position = _varint(data, position)
        if length < 0:
            raise ValueError("a header has no name")
        length, position = _varint(data, position + length)
        if length > 0:
            position += length
        count -= 1
    return position


def _headers(data: bytes, position: i64) -> tuple[tuple[tuple[str, bytes | None], ...], i64]:
    if data[position] == 0:
        return (), position + 1
    count, position = _header_count(data, position)
    headers: list[tuple[str, bytes | None]] = []
    while count > 0:
        name, position = _nullable_bytes(data, position)
        if name is None:
            raise ValueError("a header has no name")
        value, position = _nullable_bytes(data, position)
        headers.append((name.decode("utf-8", "replace"), value))
        count -= 1
    return tuple(headers), position


def _header_count(data: bytes, position: i64) -> tuple[i64, i64]:
    count, position = _varint(data, position)
    if count < 0:
        raise ValueError("a record has a negative number of headers")
    return count, position


def _nullable_bytes(data: bytes, position: i64) -> tuple[bytes | None, i64]:
    length, position = _varint(data, position)
    if length < 0:
        return None, position
    return data[position : position + length], position + length


def _varint(data: bytes, position: i64) -> tuple[i64, i64]:
    """A zigzag varint of at most 32 bits, and the position after it."""
    low: i64 = data[position]
    if low < 0x80:
        return (low >> 1) ^ -(low & 1), position + 1
    high: i64 = data[position + 1]
    if high < 0x80:
        return (high << 6 | (low & 0x7F) >> 1) ^ -(low & 1), position + 2
    return _varlong(data, position, 31)


def _varlong(data: bytes, position: i64, bits: i64) -> tuple[i64, i64]:
    """A zigzag varint whose magnitude fits `bits`. Java would cut a longer one, and misread it."""
    byte: i64 = data[position]
    sign = -(byte & 1)
    magnitude = (byte & 0x7F) >> 1
    shift: i64 = 6
    while byte >= 0x80:
        position += 1
        byte = data[position]
        if shift + 7 > bits and byte >> (bits - shift) != 0:
            raise ValueError("a varint is too long")
        magnitude |= (byte & 0x7F) << shift
        shift += 7
    return magnitude ^ sign, position + 1
