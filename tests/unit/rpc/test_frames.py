from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinybroker.rpc.frames import FrameReader, FrameSizeError
from tinybroker_protocol.framing import SIZE


@given(st.lists(st.binary(max_size=20), max_size=6), st.sets(st.integers(0, 150)))
def test_frames_come_out_whole_however_the_stream_is_cut(frames, cuts):
    stream = b"".join(SIZE.pack(len(frame)) + frame for frame in frames)
    reader = FrameReader(20)
    for start, end in pairwise(sorted({0, 150, *cuts})):
        reader.feed(stream[start:end])
    assert list(map(bytes, reader.frames)) == frames
    assert reader.partial_bytes == 0


@pytest.mark.parametrize("size", [-1, 21])
@pytest.mark.parametrize("cut", [0, 2])
def test_a_size_out_of_range_is_refused_before_its_content_arrives(size, cut):
    reader = FrameReader(20)
    reader.feed(SIZE.pack(size)[:cut])
    with pytest.raises(FrameSizeError, match=f"{size} bytes"):
        reader.feed(SIZE.pack(size)[cut:])
