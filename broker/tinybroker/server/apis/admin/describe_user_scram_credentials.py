"""DescribeUserScramCredentials, version 0: the stored users, with no secret of theirs."""

from collections import Counter

from tinybroker.ports.slices import Paced
from tinybroker.server.apis.admin import AdminParts
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import DescribeUserScramCredentialsRequest
from tinybroker_protocol.messages.describe_user_scram_credentials_response import (
    CredentialInfo,
    DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
)


async def handle(
    parts: AdminParts, context: RequestContext, request: DescribeUserScramCredentialsRequest
) -> DescribeUserScramCredentialsResponse:
    stored = parts.metadata.image.credentials
    results = []
    mentions = Counter([user.name for user in request.users or ()] or list(stored))
    async for name, count in Paced(mentions.items()):
        results.append(result := DescribeUserScramCredentialsResult(user=name))
        with reported_in(result):
            if count > 1:
                raise KafkaError(ErrorCode.DUPLICATE_RESOURCE, "It is named twice.")
            if name not in stored:
                raise KafkaError(ErrorCode.RESOURCE_NOT_FOUND, "No such user is stored.")
            result.credential_infos = [
                CredentialInfo(mechanism=mechanism, iterations=credential.iterations)
                for mechanism, credential in stored[name].items()
            ]
    return DescribeUserScramCredentialsResponse(results=results)


def refuse(
    request: DescribeUserScramCredentialsRequest, version: int, error: KafkaError
) -> DescribeUserScramCredentialsResponse:
    refuse_each = refusal(users="results", also_at_top=True)
    response: DescribeUserScramCredentialsResponse = refuse_each(request, version, error)
    for asked, result in zip(request.users or (), response.results, strict=True):
        result.user = asked.name
    return response
