"""Setting and deleting users' SCRAM credentials."""

from collections import Counter

from tinybroker.controller.operation import (
    ControllerContext,
    ControllerSteps,
    in_batches,
)
from tinybroker.metadata.image import Credential, MetadataImage
from tinybroker.metadata.records import Record, credential_record
from tinybroker.rpc import scram
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages.alter_user_scram_credentials_request import (
    AlterUserScramCredentialsRequest,
    ScramCredentialDeletion,
    ScramCredentialUpsertion,
)
from tinybroker_protocol.messages.alter_user_scram_credentials_response import (
    AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult,
)

MAX_USERS = 50_000
_MAX_LENGTH = 1024

CredentialChange = ScramCredentialDeletion | ScramCredentialUpsertion


def alter_credentials(
    context: ControllerContext, request: AlterUserScramCredentialsRequest
) -> ControllerSteps[AlterUserScramCredentialsResponse]:
    changes: list[CredentialChange] = [*request.deletions, *request.upsertions]
    mentions = Counter(change.name for change in changes)
    results = {}
    for some in in_batches(changes):
        room = MAX_USERS - len(context.image.credentials)
        records: list[Record] = []
        for change in some:
            result = results[change.name] = AlterUserScramCredentialsResult(
                user=change.name, error_message=None
            )
            with reported_in(result):
                if mentions[change.name] > 1:
                    message = "A request may change only one credential of a user."
                    raise KafkaError(ErrorCode.DUPLICATE_RESOURCE, message)
                credential = _outcome(context.image, change)
                is_new = change.name not in context.image.credentials
                if is_new and room <= 0:
                    raise KafkaError(
                        ErrorCode.POLICY_VIOLATION, f"There are {MAX_USERS} users already."
                    )
                room -= is_new
                records.append(credential_record(change.name, change.mechanism, credential))
        yield records
    return AlterUserScramCredentialsResponse(results=list(results.values()))


def _outcome(image: MetadataImage, change: CredentialChange) -> Credential | None:
    if not 0 < len(change.name) <= _MAX_LENGTH:
        raise _unacceptable(f"A user's name has 1 to {_MAX_LENGTH} characters.")
    method = scram.BY_NUMBER.get(change.mechanism)
    if method is None:
        message = f"There is no SCRAM mechanism {change.mechanism}."
        raise KafkaError(ErrorCode.UNSUPPORTED_SASL_MECHANISM, message)
    if isinstance(change, ScramCredentialDeletion):
        if change.mechanism not in image.credentials.get(change.name, ()):
            raise KafkaError(
                ErrorCode.RESOURCE_NOT_FOUND, f"The user has no {method.name} credential."
            )
        return None
    if not scram.MIN_ITERATIONS <= change.iterations <= scram.MAX_ITERATIONS:
        raise _unacceptable(
            f"Iterations are from {scram.MIN_ITERATIONS} to {scram.MAX_ITERATIONS}."
        )
    salt, salted = bytes(change.salt), bytes(change.salted_password)
    if not 0 < len(salt) <= _MAX_LENGTH or not salted:
        raise _unacceptable(f"A salted password is needed, and a salt of 1 to {_MAX_LENGTH} bytes.")
    return Credential(salt, change.iterations, *method.keys(salted))


def _unacceptable(message: str) -> KafkaError:
    return KafkaError(ErrorCode.UNACCEPTABLE_CREDENTIAL, message)
