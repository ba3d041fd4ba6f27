"""Replicas whose directory has failed. They stay offline until their node restarts."""

from tinybroker.controller.operation import Context, Outcome
from tinybroker.controller.registration import current_broker
from tinybroker.controller.transitions import change_record, distrusting
from tinybroker_protocol.messages.offline_replicas_request import OfflineReplicasRequest
from tinybroker_protocol.messages.offline_replicas_response import OfflineReplicasResponse


def take_offline(
    context: Context, request: OfflineReplicasRequest
) -> Outcome[OfflineReplicasResponse]:
    node = current_broker(context.image, request.broker_id, request.broker_epoch).id
    records = []
    for topic_id, index in dict.fromkeys((r.topic_id, r.index) for r in request.replicas):
        old = context.image.partition(topic_id, index)
        if old is not None and node in old.replicas and node not in old.offline:
            new = distrusting(old, node, intact=False)._replace(offline=(*old.offline, node))
            records.append(change_record(topic_id, index, old, new))
    return Outcome(records, OfflineReplicasResponse())
