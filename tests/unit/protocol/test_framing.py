import pytest

from tinybroker_protocol import framing
from tinybroker_protocol.codec import DecodeError, ElementLimitError
from tinybroker_protocol.codec.primitives import ELEMENTS_PER_STEP
from tinybroker_protocol.messages.api_versions_response import ApiVersionsResponse
from tinybroker_protocol.messages.fetch_response import (
    FetchableTopicResponse,
    FetchResponse,
    PartitionData,
)
from tinybroker_protocol.messages.heartbeat_request import HeartbeatRequest
from tinybroker_protocol.messages.heartbeat_response import HeartbeatResponse

PLAIN, FLEXIBLE = 3, 4


def unframed(frame):
    assert framing.SIZE.unpack_from(frame) == (len(frame) - 4,)
    return frame[4:]


def fetch_response(*records):
    partitions = [PartitionData(records=each) for each in records]
    return FetchResponse(responses=[FetchableTopicResponse(partitions=partitions)])


@pytest.mark.parametrize("version", [PLAIN, FLEXIBLE])
@pytest.mark.parametrize("client_id", [None, "", "clïent"])
def test_a_request_survives_a_round_trip_and_no_part_of_one_is_accepted(version, client_id):
    request = HeartbeatRequest(group_id="g", member_id="m")
    frame = unframed(framing.encode_request(request, version, -5, client_id))
    assert framing.REQUEST_HEAD.unpack_from(frame) == (12, version, -5)
    assert framing.decode_request(HeartbeatRequest, frame, version) == (client_id, request)
    for size in range(len(frame)):
        with pytest.raises(DecodeError):
            framing.decode_request(HeartbeatRequest, frame[:size], version)


@pytest.mark.parametrize("version", [PLAIN, FLEXIBLE])
def test_a_response_survives_a_round_trip_and_no_part_of_one_is_accepted(version):
    response_type = HeartbeatRequest.response_type()
    frame = unframed(framing.encode_response(HeartbeatResponse(error_code=27), version, 9))
    assert framing.response_correlation_id(frame) == 9
    assert framing.decode_response(response_type, frame, version).error_code == 27
    for size in range(len(frame)):
        with pytest.raises(DecodeError):
            framing.response_correlation_id(frame[:size])
            framing.decode_response(response_type, frame[:size], version)


def test_unknown_tags_in_a_header_are_skipped():
    request = HeartbeatRequest(group_id="g")
    head = framing.REQUEST_HEAD.pack(12, FLEXIBLE, 1) + b"\x00\x01c" + b"\x01\x07\x02ab"
    frame = head + request.encode(FLEXIBLE)
    assert framing.decode_request(HeartbeatRequest, frame, FLEXIBLE) == ("c", request)


def test_the_header_of_an_api_versions_response_never_has_tags():
    response = ApiVersionsResponse(error_code=35)
    frame = unframed(framing.encode_response(response, 3, 1))
    assert frame == b"\0\0\0\x01" + response.encode(3)
    assert framing.decode_response(ApiVersionsResponse, frame, 3) == response


@pytest.mark.parametrize("version", [4, 17])
def test_large_records_are_passed_on_uncopied_and_the_rest_is_joined(version):
    large = memoryview(bytes(framing.LARGE_PART_BYTES))
    response = fetch_response(b"small", large, b"small", large)
    parts = framing.response_parts(response, version, 1)
    assert b"".join(parts) == framing.encode_response(response, version, 1)
    assert [index for index, part in enumerate(parts) if part is large] == [1, 3]
    assert all(parts)
    small = fetch_response(b"a", b"b")
    assert framing.response_parts(small, version, 1) == [framing.encode_response(small, version, 1)]


def test_decoded_records_are_a_view_of_the_frame():
    frame = unframed(framing.encode_response(fetch_response(b"abc"), 17, 1))
    records = framing.decode_response(FetchResponse, frame, 17).responses[0].partitions[0].records
    assert records == b"abc"
    assert records.obj is frame


def count_steps(steps):
    count = 0
    try:
        while True:
            next(steps)
            count += 1
    except StopIteration as stop:
        return count, stop.value


@pytest.mark.parametrize("version", [4, 17])
def test_a_message_of_many_elements_is_written_and_read_in_steps(version):
    large = memoryview(bytes(framing.LARGE_PART_BYTES))
    response = fetch_response(*[b"small"] * (5 * ELEMENTS_PER_STEP), large)
    count, parts = count_steps(framing.response_parts(response, version, 1))
    assert count == 4 and any(part is large for part in parts)
    assert b"".join(parts) == framing.encode_response(response, version, 1)
    data = response.encode(version)
    assert count_steps(response.encode_in_steps(version)) == (5, data)
    decoded = FetchResponse.decode(data, version)
    assert count_steps(FetchResponse.decode_in_steps(data, version)) == (5, decoded)
    with pytest.raises(DecodeError, match="cut short"):
        count_steps(FetchResponse.decode_in_steps(data[:-100], version))
    with pytest.raises(ElementLimitError):
        count_steps(FetchResponse.decode_in_steps(data, version, 0, 100))
