"""DescribeUserScramCredentials, version 0: the stored users, with no secret of theirs."""

from collections import Counter

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_user_scram_credentials_request import (
    DescribeUserScramCredentialsRequest,
)
from tinybroker_protocol.messages.describe_user_scram_credentials_response import (
    CredentialInfo,
    DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
)


def handle(
    call: Call, request: DescribeUserScramCredentialsRequest
) -> DescribeUserScramCredentialsResponse:
    stored = call.services.metadata.image.credentials
    results = []
    for name, count in Counter([user.name for user in request.users or ()] or list(stored)).items():
        if count > 1:
            result = _failed(name, KafkaError(ErrorCode.DUPLICATE_RESOURCE, "It is named twice."))
        elif name not in stored:
            result = _failed(
                name, KafkaError(ErrorCode.RESOURCE_NOT_FOUND, "No such user is stored.")
            )
        else:
            infos = [
                CredentialInfo(mechanism=mechanism, iterations=credential.iterations)
                for mechanism, credential in stored[name].items()
            ]
            result = DescribeUserScramCredentialsResult(user=name, credential_infos=infos)
        results.append(result)
    return DescribeUserScramCredentialsResponse(results=results)


def refuse(
    request: DescribeUserScramCredentialsRequest, version: int, error: KafkaError
) -> DescribeUserScramCredentialsResponse:
    return DescribeUserScramCredentialsResponse(
        error_code=error.code,
        error_message=error.message,
        results=[_failed(user.name, error) for user in request.users or ()],
    )


def _failed(name: str, error: KafkaError) -> DescribeUserScramCredentialsResult:
    return DescribeUserScramCredentialsResult(
        user=name, error_code=error.code, error_message=error.message
    )
