"""AlterUserScramCredentials, version 0. The client has hashed the password already."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.alter_user_scram_credentials_request import (
    AlterUserScramCredentialsRequest,
)
from tinybroker_protocol.messages.alter_user_scram_credentials_response import (
    AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult,
)


async def handle(
    call: Call, request: AlterUserScramCredentialsRequest
) -> AlterUserScramCredentialsResponse:
    timeout_ms = call.services.config().request_timeout_ms
    return await call.services.controller.administer(request, timeout_ms, call.version)


def refuse(
    request: AlterUserScramCredentialsRequest, version: int, error: KafkaError
) -> AlterUserScramCredentialsResponse:
    names = [each.name for each in request.deletions] + [each.name for each in request.upsertions]
    results = [
        AlterUserScramCredentialsResult(
            user=name, error_code=error.code, error_message=error.message
        )
        for name in dict.fromkeys(names)
    ]
    return AlterUserScramCredentialsResponse(results=results)
