"""What is for nodes and operators. Without ACLs, that means nodes and super users."""

from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.needs import Need
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeQuorumResponse

FIRST_ADD_PARTITIONS_BETWEEN_NODES = 4


def node(check: Check, need: Need) -> None:
    if not check.access.is_granted(need.operation):
        raise check.denied(need.operation, ResourceType.CLUSTER, CLUSTER_NAME)


def node_or_operator(check: Check, need: Need) -> None:
    if not check.access.is_granted(AclOperation.CLUSTER_ACTION):
        node(check, need)


def follower(check: Check, need: Need) -> None:
    """A consumer's topics are checked by its fetch session, whose requests need not name them."""
    request = check.request
    if max(request.replica_id, request.replica_state.replica_id) < 0:
        return
    if not check.access.is_granted(AclOperation.CLUSTER_ACTION):
        check.denied(AclOperation.CLUSTER_ACTION, ResourceType.CLUSTER, CLUSTER_NAME)
        raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)


def verifier(check: Check, need: Need) -> None:
    if check.context.version >= FIRST_ADD_PARTITIONS_BETWEEN_NODES:
        node(check, need)


def describe_quorum(check: Check, need: Need) -> None:
    if error := check.denial(need.operation):
        check.response = DescribeQuorumResponse(error_code=error.code, error_message=error.message)


def credentials(check: Check, need: Need) -> None:
    """Without ACLs any user may set passwords, as in Kafka, but not so as to become trusted."""
    security, request = check.parts.security, check.request
    names = (each.name for each in (*request.deletions, *request.upsertions))
    if security.authorizer or any(security.is_reserved(f"User:{name}") for name in names):
        node(check, need)
