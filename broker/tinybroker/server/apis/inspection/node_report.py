"""Between nodes: what this node holds and knows just now, for the console's picture of it."""

from collections.abc import Iterator

from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.inspection import InspectionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import NodeReportRequest
from tinybroker_protocol.messages.node_report_response import (
    EpochReport,
    GroupReport,
    MemberReport,
    NodeReportResponse,
    PartitionReport,
    ReplicaReport,
    TruncationReport,
)

MAX_GROUPS = 2000
MAX_TRUNCATIONS = 1000
MAX_EPOCHS = 100
_LOGS_AT_ONCE = 200


async def handle(
    parts: InspectionParts, context: RequestContext, request: NodeReportRequest
) -> NodeReportResponse:
    image, quorum = parts.metadata.image, parts.quorum
    report = NodeReportResponse(
        node_id=parts.metadata.node_id,
        cluster_id=parts.cluster_id,
        metadata_offset=image.offset,
        controller_id=-1 if quorum.leader is None else quorum.leader.node_id,
        quorum_epoch=quorum.epoch,
        members=list(_members(parts)),
    )
    if request.with_partitions:
        async for topic, index, state in Paced(image.partitions()):
            report.partitions.append(
                PartitionReport(
                    topic=topic.name,
                    index=index,
                    leader=state.leader,
                    leader_epoch=state.leader_epoch,
                    min_isr=state.min_isr,
                    replicas=list(state.replicas),
                    isr=list(state.isr),
                )
            )
        return report
    async for asked in Paced(request.replicas):
        report.replicas += _replica(parts, asked.topic, asked.index)
    await _add_logs(parts, report)
    await _add_groups(parts, report)
    return report


def _members(parts: InspectionParts) -> Iterator[MemberReport]:
    member_set = parts.quorum.member_set
    for member in sorted(member_set.members):
        broker = parts.metadata.image.brokers.get(member.node_id)
        host, port = member.address if broker is None else broker.address
        yield MemberReport(
            node_id=member.node_id,
            host=host,
            port=port,
            voter=member_set.is_voter(member),
            broker=broker is not None,
            fenced=broker is not None and broker.fenced,
        )


def _replica(parts: InspectionParts, name: str, index: int) -> Iterator[ReplicaReport]:
    topic = parts.metadata.image.topics.get(name)
    if topic is not None and (log := parts.store.get(topic.id, index)) is not None:
        epochs = log.epoch_cache.history()[-MAX_EPOCHS:]
        yield ReplicaReport(
            topic=name,
            index=index,
            leading=(topic.id, index) in parts.replicas.leaders,
            start_offset=log.log_start_offset,
            end_offset=log.log_end_offset,
            high_watermark=log.high_watermark,
            epochs=[EpochReport(epoch=epoch, start_offset=at) for epoch, at in epochs],
        )


async def _add_logs(parts: InspectionParts, report: NodeReportResponse) -> None:
    logs, leaders = parts.store.logs(), parts.replicas.leaders
    async for first in Paced(range(0, len(logs), _LOGS_AT_ONCE)):
        for log in logs[first : first + _LOGS_AT_ONCE]:
            size = log.size if log.log_end_offset else 0
            report.stored_bytes += size
            if size and (log.topic_id, log.partition) in leaders:
                report.led_records += log.log_end_offset
                report.led_bytes += size
            if log.last_divergence is not None and len(report.truncations) < MAX_TRUNCATIONS:
                end_offset, offset, committed, time_ms = log.last_divergence
                report.truncations.append(
                    TruncationReport(
                        topic=log.topic,
                        index=log.partition,
                        from_offset=end_offset,
                        to_offset=offset,
                        committed=committed,
                        time_ms=time_ms,
                    )
                )


async def _add_groups(parts: InspectionParts, report: NodeReportResponse) -> None:
    async for shard in Paced(parts.groups.runtime.loaded_shards()):
        async for group in Paced(shard.state.groups.values()):
            if len(report.groups) == MAX_GROUPS:
                return
            is_classic = isinstance(group, ClassicGroup)
            report.groups.append(
                GroupReport(
                    group_id=group.id,
                    state=group.state_name,
                    epoch=getattr(group, "generation" if is_classic else "epoch"),
                    members=sum(1 for _ in group.clients()),
                )
            )
