"""AlterUserScramCredentials, version 0. The client has hashed the password already."""

from tinybroker.server.apis.admin import forward
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import AlterUserScramCredentialsRequest
from tinybroker_protocol.messages.alter_user_scram_credentials_response import (
    AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult,
)

handle = forward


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
