"""The Cluster screen: health, nodes, rates, and one partition's replicas beside the timeline."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from tinybroker.config.acl_terms import AclOperation, ResourceType
from tinybroker.console.calls import ConsoleCall, Json
from tinybroker.console.timeline import TimelineEvent
from tinybroker.console.watch import ClusterWatch
from tinybroker.console.words import counted, nodes
from tinybroker_protocol.messages.node_report_response import PartitionReport

_EVENTS_SHOWN = 60


def pulse(call: ConsoleCall) -> Json:
    """Every screen asks for this, so that the timeline misses nothing meanwhile."""
    answer: Json = {"user": call.access.principal, "faults": call.faults is not None}
    with call.watch.sampled(call.session.directory):
        may_see = call.access.may(AclOperation.DESCRIBE)
        return answer | {"health": _health(call.watch) if may_see else None}


def overview(call: ConsoleCall) -> Json:
    call.require_describe()
    watch, problems = call.watch, call.faults.problems() if call.faults else {}
    with watch.sampled(call.session.directory):
        newest, states = watch.newest, watch.partitions.values()
        members = {each.node_id: each for each in newest.members} if newest else {}
        leads = Counter(state.leader for state in states)
        holds = Counter(node for state in states for node in state.replicas)
        rows = [
            {
                "id": node,
                "address": str(probe.address),
                "state": _state(watch, node),
                "faults": problems.get(node, []),
                "controller": node == _controller(watch),
                "voter": node in members and members[node].voter,
                "leads": leads[node],
                "holds": holds[node],
                "bytes": probe.report and probe.report.stored_bytes,
                "rates": probe.rates,
            }
            for node, probe in sorted(watch.probes.items())
        ]
        return {
            "id": newest and newest.cluster_id,
            "health": _health(watch),
            "nodes": rows,
            "topics": sum(not state.index for state in states),
            "partitions": len(states),
            "rates": list(watch.rates),
        }


def replication(call: ConsoleCall) -> Json:
    """Without a topic, it pictures the first that the user may see."""
    watch, directory = call.watch, call.session.directory
    topic, index = call.text("topic", ""), call.optional_number("partition") or 0
    if not topic:
        with watch.sampled(directory):
            names = (name for name, number in watch.partitions if number == 0)
            visible = (n for n in names if not n.startswith("__") and call.access.sees_topic(n))
            topic, index = min(visible, default=""), 0
    if topic:
        call.require_describe(ResourceType.TOPIC, topic)
    with watch.sampled(directory, (topic, index) if topic else None):
        state = watch.partitions.get((topic, index))
        events = (_worded(call, each, (topic, index)) for each in list(watch.timeline.events)[::-1])
        return {
            "topic": topic,
            "partition": index,
            "partitions": sum(name == topic for name, _ in watch.partitions),
            "picture": state and _picture(call, state),
            "since_ms": watch.timeline.since_ms,
            "events": list(islice(filter(None, events), _EVENTS_SHOWN)),
        }


def _picture(call: ConsoleCall, state: PartitionReport) -> Json:
    reports = call.watch.replicas.get((state.topic, state.index), {})
    problems = call.faults.problems() if call.faults else {}
    replicas = []
    for node in sorted(state.replicas):
        log = None
        if (report := reports.get(node)) is not None:
            log = {
                "leading": report.leading,
                "start": report.start_offset,
                "end": report.end_offset,
                "high_watermark": report.high_watermark,
                "epochs": [(each.epoch, each.start_offset) for each in report.epochs],
            }
        replica = {"node": node, "state": _state(call.watch, node), "in_sync": node in state.isr}
        replicas.append(replica | {"faults": problems.get(node, []), "log": log})
    return {
        "leader": None if state.leader < 0 else state.leader,
        "leader_epoch": state.leader_epoch,
        "min_isr": state.min_isr,
        "replicas": replicas,
    }


def _worded(call: ConsoleCall, event: TimelineEvent, pictured: tuple[str, int]) -> Json | None:
    """The event as this user may see it, if at all. It names the pictured partition first."""
    text, access = event.text, call.access
    if event.partitions:
        seen = event.partitions
        if access.authorizer is not None and not access.trusted:
            topics = set(filter(access.sees_topic, {topic for topic, _ in seen}))
            seen = [each for each in seen if each[0] in topics]
        if not seen:
            return None
        topic, index = pictured if pictured in seen else next(iter(seen))
        others = f" and {counted(len(seen) - 1, 'other partition')}" if len(seen) > 1 else ""
        text = text.format(f"{topic}-{index}{others}")
    elif event.group is not None:
        if not access.may(AclOperation.DESCRIBE, ResourceType.GROUP, event.group):
            return None
    elif not access.may(AclOperation.DESCRIBE):
        return None
    elsewhere = bool(event.partitions) and pictured not in event.partitions
    fields = {"time_ms": event.time_ms, "kind": event.kind, "tone": event.tone}
    return fields | {"text": text, "elsewhere": elsewhere}


def _state(watch: ClusterWatch, node: int) -> str:
    probe, members = watch.probes.get(node), watch.newest.members if watch.newest else []
    hearing = (probe and probe.hearing) or "silent"
    fenced = any(each.node_id == node and each.fenced for each in members)
    return "fenced" if hearing == "up" and fenced else hearing


def _controller(watch: ClusterWatch) -> int | None:
    node = watch.newest.controller_id if watch.newest else -1
    return node if node in watch.probes and node not in watch.silent else None


def _health(watch: ClusterWatch) -> Json:
    """Without a quorum the metadata stands still, so only nodes that answer count as in sync."""
    up = {node for node, probe in watch.probes.items() if probe.hearing == "up"}
    if not up or watch.newest is None:
        return {"tone": "bad", "title": "Down", "lines": ["No node answers."]}
    voters = {each.node_id for each in watch.newest.members if each.voter}
    spare = len(voters & up) - (len(voters) // 2 + 1)
    failures = []
    if spare < 0:
        count = f"{len(voters & up)} of {counted(len(voters), 'voter')}"
        failures.append(f"The quorum is lost, with {count} up: no leader can change.")
    elif _controller(watch) is None:
        failures.append("There is no controller just now.")
    troubles: Counter[str] = Counter()
    for state in watch.partitions.values():
        in_sync = len(up.intersection(state.isr))
        spare = min(spare, in_sync - state.min_isr)
        if state.leader not in up:
            troubles["without a leader"] += 1
        elif in_sync < state.min_isr:
            troubles["refusing writes with acks=all, for lack of replicas in sync"] += 1
        elif in_sync < len(state.replicas):
            troubles[""] += 1
    warnings = list(_node_troubles(watch))
    if short := troubles.pop("", 0):
        warnings.append(f"{_partitions_are(short)} short of a replica, and writes go on.")
    failures += [f"{_partitions_are(count)} {what}." for what, count in troubles.items()]
    if failures or warnings:
        tone, title = ("bad", "Impaired") if failures else ("warn", "Degraded")
        return {"tone": tone, "title": title, "lines": failures + warnings}
    margin = "The loss of one node could stop writes."
    if spare > 0:
        loss = "one node" if spare == 1 else f"{spare} nodes"
        margin = f"Writes would go on after the loss of any {loss}."
    if len(watch.probes) == 1:
        lines = ["The one node is up.", "Nothing is replicated: for that, serve with --nodes 3."]
    else:
        lines = ["Every node is up, and every replica is in sync.", margin]
    return {"tone": "good", "title": "Healthy", "lines": lines}


def _node_troubles(watch: ClusterWatch) -> Iterator[str]:
    for state, words in (("down", "down"), ("silent", "not answering"), ("fenced", "fenced")):
        if ids := [node for node in watch.probes if _state(watch, node) == state]:
            yield f"{nodes(ids).capitalize()} {'is' if len(ids) == 1 else 'are'} {words}."


def _partitions_are(count: int) -> str:
    return f"{counted(count, 'partition')} {'is' if count == 1 else 'are'}"
