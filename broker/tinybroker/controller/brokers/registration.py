"""A broker's life as the controller records it: registered, fenced, unfenced, shut down."""

import logging
from collections.abc import Iterable

from tinybroker.config.address import Address
from tinybroker.controller.operation import ControllerContext, ControllerResult, current_broker
from tinybroker.controller.partitions import transitions
from tinybroker.metadata.image import BrokerRegistration, MetadataImage
from tinybroker.metadata.records import Record, broker_record
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import (
    RegisterNodeRequest,
    RegisterNodeResponse,
    ShutDownNodeRequest,
    ShutDownNodeResponse,
)

logger = logging.getLogger(__name__)


def stopped_cleanly(previous: BrokerRegistration, request: RegisterNodeRequest) -> bool:
    """Whether a returning node is known to hold all that it held, and so may stay electable."""
    return request.previous_epoch == previous.epoch and _is_whole(previous, request)


def kept_page_cache(previous: BrokerRegistration, request: RegisterNodeRequest) -> bool:
    """Whether only the process died, so that its unsynced writes are still there.

    A directory at another address, or with the marker of an earlier run, may be an old copy.
    """
    return (
        request.boot_id == previous.boot_id != ""
        and Address(request.host, request.port) == previous.address
        and request.previous_epoch in (-1, previous.epoch)
        and _is_whole(previous, request)
    )


def _is_whole(previous: BrokerRegistration, request: RegisterNodeRequest) -> bool:
    return request.whole and all(each in request.directory_ids for each in previous.directory_ids)


def register(
    context: ControllerContext, request: RegisterNodeRequest
) -> ControllerResult[RegisterNodeResponse]:
    image = context.image
    previous = image.brokers.get(request.broker_id)
    if previous is not None and previous.incarnation_id == request.incarnation_id:
        return ControllerResult([], RegisterNodeResponse(broker_epoch=previous.epoch))
    _check_identity(context, previous, request)
    broker = BrokerRegistration(
        id=request.broker_id,
        epoch=image.offset,  # every batch raises it, so epochs only rise
        address=Address(request.host, request.port),
        endpoints={each.listener: Address(each.host, each.port) for each in request.endpoints},
        rack=request.rack,
        owed_share=bool(image.topics) if previous is None else previous.owed_share,
        incarnation_id=request.incarnation_id,
        directory_ids=tuple(request.directory_ids),
        boot_id=request.boot_id,
        min_isr=request.min_isr,
        format_level=request.format_level,
    )
    records: list[Record] = [broker_record(broker)]
    if previous is not None:
        records += _after_restart(image, previous, request)
    return ControllerResult(records, RegisterNodeResponse(broker_epoch=broker.epoch))


def _check_identity(
    context: ControllerContext, previous: BrokerRegistration | None, request: RegisterNodeRequest
) -> None:
    node_id = request.broker_id
    directory = context.nodes.directory_of(node_id)
    if directory is None or (previous is None and node_id in context.image.leaving):
        raise KafkaError(
            ErrorCode.BROKER_ID_NOT_REGISTERED, f"Node {node_id} is no member of the cluster."
        )
    running = previous is not None and previous.live and context.nodes.is_connected(node_id)
    if running or directory != request.member_id:
        holder = "another node" if previous is None else f"the node at {previous.address}"
        raise KafkaError(
            ErrorCode.DUPLICATE_BROKER_REGISTRATION, f"The node id {node_id} is in use by {holder}"
        )


def _after_restart(
    image: MetadataImage, previous: BrokerRegistration, request: RegisterNodeRequest
) -> list[Record]:
    """The node leaves every ISR, as its old process would have on being fenced."""
    node = previous.id
    clean, intact = stopped_cleanly(previous, request), kept_page_cache(previous, request)
    if not clean:
        state = "its writes were kept" if intact else "it may have lost records"
        logger.info("Node %d is back from an unclean stop; %s", node, state)
    records = []
    for topic, index, old in image.partitions():
        if node not in old.replicas:
            continue
        new = old._replace(offline=transitions.without(old.offline, (node,)))
        if not clean:
            new = transitions.distrusting(new, node, intact=intact)
        elif node in new.isr:
            new = transitions.with_isr(new, transitions.without(new.isr, (node,)))
        if new != old:
            records.append(transitions.change_record(topic.id, index, old, new))
    return records


def set_fenced(image: MetadataImage, node_ids: Iterable[int], fenced: bool) -> list[Record]:
    return [broker_record(image.brokers[node]._replace(fenced=fenced)) for node in node_ids]


def shut_down(
    context: ControllerContext, request: ShutDownNodeRequest
) -> ControllerResult[ShutDownNodeResponse]:
    broker = current_broker(context.image, request.broker_id, request.broker_epoch)
    record = broker_record(broker._replace(fenced=True, shutting_down=True))
    return ControllerResult([] if broker.shutting_down else [record], ShutDownNodeResponse())
