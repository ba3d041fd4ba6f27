"""Enrol, between nodes: an empty node asks for a place in the cluster."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.enrol_request import EnrolRequest
from tinybroker_protocol.messages.enrol_response import EnrolResponse


async def handle(call: Call, request: EnrolRequest) -> EnrolResponse:
    return await call.services.enrolment.enrol(request)


def refuse(request: EnrolRequest, version: int, error: KafkaError) -> EnrolResponse:
    return EnrolResponse(error_code=error.code, error_message=error.message)
