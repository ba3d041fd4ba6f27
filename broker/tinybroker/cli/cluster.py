"""`tinybroker cluster`."""

import time
from collections.abc import Iterator

import click

from tinybroker.cli.options import json_option, with_session
from tinybroker.cli.output import print_json, print_result, print_table
from tinybroker.client.session import ClientSession
from tinybroker.errors import TimedOutError
from tinybroker.local.terminal import say
from tinybroker_protocol.messages import ClusterStatusRequest, RemoveNodeRequest
from tinybroker_protocol.messages.cluster_status_response import (
    ClusterStatusResponse,
    NodeStatus,
    PartitionStatus,
)

_PARTITIONS_SHOWN = 50
_POLL_SECONDS = 0.1


@click.group("cluster")
def command() -> None:
    """Show the cluster's health, and remove nodes."""


@command.command()
@click.option("--check", is_flag=True, help="Exit with status 1 unless the cluster is healthy.")
@json_option
@with_session
def status(session: ClientSession, check: bool, as_json: bool) -> None:
    """Show the nodes, the quorum, troubled partitions, and the failures it would survive."""
    found = _status(session)
    if as_json:
        print_json(_as_json(found))
    else:
        _print(found)
    if check and not _is_healthy(found):
        raise SystemExit(1)


@command.command()
@click.argument("node", type=click.IntRange(0, 2**31 - 1))
@click.option("--no-wait", is_flag=True, help="Return once the removal has begun.")
@json_option
@with_session
def remove(session: ClientSession, node: int, no_wait: bool, as_json: bool) -> None:
    """Drain a live node, which then stops, or forget a dead one.

    It is refused if the quorum or a partition's minimum ISR could not be kept.
    """
    session.retry("reach the cluster", session.metadata)  # the node that is asked may be NODE
    session.ask(f"remove node {node}", RemoveNodeRequest(node_id=node))
    if not no_wait:
        _await_removal(session, node)
    line = f"Node {node} is being removed." if no_wait else f"Removed node {node}."
    print_result(as_json, {"node": node, "removed": not no_wait}, line)


def _status(session: ClientSession) -> ClusterStatusResponse:
    return session.ask("get the cluster's status", ClusterStatusRequest())


def _await_removal(session: ClientSession, node: int) -> None:
    """The time-out starts again whenever a replica has moved."""
    fewest, deadline = None, 0.0
    while left := [each.replicas for each in _status(session).nodes if each.node_id == node]:
        if fewest is None or left[0] < fewest:
            fewest, deadline = left[0], time.monotonic() + session.timeout
        elif time.monotonic() > deadline:
            raise TimedOutError(
                f"node {node} still holds {left[0]} replicas, and none has moved for "
                f"{session.timeout:g} s; the removal goes on, and `cluster status` shows it"
            )
        time.sleep(_POLL_SECONDS)


def _print(found: ClusterStatusResponse) -> None:
    health = "healthy" if _is_healthy(found) else "not healthy"
    say(
        f"Cluster {found.cluster_id} is {health}: {_count(len(found.nodes), 'node')}, "
        f"{_count(found.topics, 'topic')}, {_count(found.partitions, 'partition')}"
    )
    say()
    headings = ["node", "address", "rack", "state", "quorum", "leaders", "replicas", "if it fails"]
    print_table(headings, (_row(found, node) for node in found.nodes))
    say()
    voters = [node for node in found.nodes if node.voter]
    leader = "no controller" if found.controller_id < 0 else f"node {found.controller_id} leads"
    up = sum(node.reachable for node in voters)
    say(f"Quorum: {up} of {_count(len(voters), 'voter')} up, {leader} (epoch {found.quorum_epoch})")
    say(_tolerance(found.spare_nodes))
    if found.unsettled:
        worst_first = sorted(found.unsettled, key=lambda each: len(each.isr) - each.min_isr)
        say()
        print_table(
            ["topic", "partition", "problem", "leader", "replicas", "isr", "min isr", "waits for"],
            (
                (p.topic, p.index, _problem(p), _leader(p), p.replicas, p.isr, p.min_isr, p.awaited)
                for p in worst_first[:_PARTITIONS_SHOWN]
            ),
        )
        if len(worst_first) > _PARTITIONS_SHOWN:
            say(f"... and {len(worst_first) - _PARTITIONS_SHOWN} more; --json lists them all")


def _row(found: ClusterStatusResponse, node: NodeStatus) -> list[object]:
    load = [node.leaders, node.replicas, _loss(node)]
    return [node.node_id, node.address, node.rack, _state(node), _role(found, node), *load]


def _as_json(found: ClusterStatusResponse) -> dict[str, object]:
    return {
        "cluster_id": found.cluster_id,
        "healthy": _is_healthy(found),
        "controller": None if found.controller_id < 0 else found.controller_id,
        "quorum_epoch": found.quorum_epoch,
        "topics": found.topics,
        "partitions": found.partitions,
        "survives_node_failures": max(0, found.spare_nodes),
        "nodes": [
            {
                "id": node.node_id,
                "address": node.address,
                "rack": node.rack,
                "state": _state(node),
                "voter": node.voter,
                "broker": node.broker,
                "metadata_offset": node.metadata_offset if node.reachable else None,
                "leaders": node.leaders,
                "replicas": node.replicas,
                "if_it_fails": {
                    "quorum_halts": node.loss_halts_quorum,
                    "partitions_offline": node.loss_takes_offline,
                    "partitions_under_min_isr": node.loss_stops_writes,
                },
            }
            for node in found.nodes
        ],
        "problems": [
            {
                "topic": each.topic,
                "partition": each.index,
                "problem": _problem(each),
                "leader": _leader(each),
                "replicas": each.replicas,
                "isr": each.isr,
                "min_isr": each.min_isr,
                "waits_for": each.awaited,
                "adding": each.adding,
                "removing": each.removing,
            }
            for each in found.unsettled
        ],
    }


def _is_healthy(found: ClusterStatusResponse) -> bool:
    nodes_up = all(_state(node) == "up" for node in found.nodes)
    return nodes_up and found.controller_id >= 0 and found.spare_nodes >= 0 and not found.unsettled


def _state(node: NodeStatus) -> str:
    if node.leaving:
        return "leaving"
    if not node.reachable:
        return "down"
    return "fenced" if node.fenced else "up"


def _role(found: ClusterStatusResponse, node: NodeStatus) -> str:
    if node.node_id == found.controller_id:
        return "controller"
    return "voter" if node.voter else "observer"


def _loss(node: NodeStatus) -> str | None:
    def effects() -> Iterator[str]:
        if node.loss_halts_quorum:
            yield "the quorum halts"
        if node.loss_takes_offline:
            yield f"{_count(node.loss_takes_offline, 'partition')} offline"
        if node.loss_stops_writes:
            yield f"{_count(node.loss_stops_writes, 'partition')} under min ISR"

    return ("; ".join(effects()) or "all goes on") if node.reachable else None


def _tolerance(spare_nodes: int) -> str:
    if spare_nodes < 0:
        return "Some writes or metadata changes are refused now."
    if spare_nodes == 0:
        return "The loss of one node could stop writes: see the last column."
    return f"It would survive the loss of any {_count(spare_nodes, 'node')}, with writes going on."


def _problem(partition: PartitionStatus) -> str:
    if partition.leader < 0:
        return "offline"
    if len(partition.isr) < partition.min_isr:
        return "under-min-isr"
    return "moving" if partition.adding or partition.removing else "under-replicated"


def _leader(partition: PartitionStatus) -> int | None:
    return None if partition.leader < 0 else partition.leader


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
