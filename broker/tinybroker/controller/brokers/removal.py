"""An operator's decision to take a node out. `ClusterMaintenance` then drains it."""

from tinybroker.controller.operation import ControllerContext, ControllerResult
from tinybroker.controller.partitions.placement import hosts
from tinybroker.controller.partitions.recovery import trusted
from tinybroker.metadata.image import NO_LEADER, MetadataImage
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import LeavingRecord, RemoveNodeRequest, RemoveNodeResponse


def begin_removal(
    context: ControllerContext, request: RemoveNodeRequest
) -> ControllerResult[RemoveNodeResponse]:
    image, node = context.image, request.node_id
    if node in image.leaving:
        return ControllerResult([], RemoveNodeResponse())
    if node not in image.brokers and context.nodes.directory_of(node) is None:
        raise KafkaError(ErrorCode.BROKER_ID_NOT_REGISTERED, f"the cluster has no node {node}")
    context.nodes.check_removal(node)
    objection = _objection(image, node) if node in image.brokers else None
    if objection is not None:
        raise KafkaError(ErrorCode.INVALID_REQUEST, objection)
    return ControllerResult([LeavingRecord(node_id=node, leaving=True)], RemoveNodeResponse())


def _objection(image: MetadataImage, node: int) -> str | None:
    remaining = sum(broker.live and broker.id != node for broker in hosts(image))
    if not remaining:
        return "no other broker is alive"
    for topic, index, state in image.partitions():
        if node not in state.replicas:
            continue
        partition = f"partition {index} of {topic.name!r}"
        if state.min_isr > remaining:
            return (
                f"{partition} needs {state.min_isr} in-sync replicas, and only {remaining} "
                "of the other brokers would be left alive. Add a node, or lower min.insync.replicas"
            )
        if state.leader == NO_LEADER and trusted(image, state) == (node,):
            return (
                f"it alone has all the records of {partition}. Bring it back, delete the topic, "
                "or let another replica take over with unclean.leader.election.enable"
            )
    return None
