"""What is done to a whole cluster, or asked of it. Each is a piece of work for `Supervisor.run`."""

import asyncio
import contextlib
import copy
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from tinybroker import real_time
from tinybroker.errors import ArgumentError, StartupError
from tinybroker.local import node_commands
from tinybroker.local.conditions import Skip
from tinybroker.local.control import A, R
from tinybroker.local.diagnosis import ClientActivity
from tinybroker.local.faults import Fault, Request
from tinybroker.local.host import NodeFaults
from tinybroker.local.local_node import LocalNode
from tinybroker.local.snapshots.file import VerifiedSnapshot
from tinybroker.local.snapshots.seeding import Seed
from tinybroker.local.supervisor import Supervisor, on_each

_CATCH_UP_ROUNDS = 3
_MAX_SKIPS = 1000
_MAX_FAULTS = 10_000
_ELECTION_POLL = 0.005
_SLOWEST_RESTORE_BYTES_PER_S = 1 << 20


async def inject(supervisor: Supervisor, fault: Fault) -> None:
    faults = supervisor.history.faults
    if len(faults) >= _MAX_FAULTS:
        faults[:] = [each for each in faults if each.active]
    faults.append(fault)
    await supervisor.send_conditions()


async def heal(supervisor: Supervisor) -> None:
    for fault in supervisor.history.faults:
        fault._removed = True
    for node in supervisor.nodes:
        node.paused = node.isolated = node.stalled = node.disk_full = False
    await supervisor.start([n for n in supervisor.nodes if not (n.running or n.removed)])
    if not supervisor.quorum_in_reach():
        raise StartupError(
            "most voters were wiped, so the cluster is lost: wipe all nodes to start anew"
        )


async def advance_clock(supervisor: Supervisor, by_ms: int) -> None:
    skips = supervisor.skips
    await on_each([n for n in supervisor.nodes if n.ready], node_commands.roll_segments)
    now_ms = real_time.wall_ms()
    skips.append(Skip(now_ms, by_ms))
    if len(skips) > _MAX_SKIPS:  # what was written between the oldest two ages a little more
        skips[:2] = [Skip(skips[1].at_ms, skips[0].by_ms + skips[1].by_ms)]
    while real_time.wall_ms() == now_ms:  # what is written from here on is new
        await asyncio.sleep(0.001)
    await supervisor.send_conditions()
    sound = [node for node in supervisor.connected if not node.problems]
    for _ in range(_CATCH_UP_ROUNDS):  # a partition whose leader changes meanwhile is missed
        offsets = await on_each(sound, node_commands.await_recovery, [node.id for node in sound])
        await on_each(supervisor.responsive, node_commands.catch_up)
        if offsets == await on_each(sound, node_commands.metadata_offset):
            break


async def reset(supervisor: Supervisor) -> None:
    supervisor.skips.clear()
    await heal(supervisor)
    async with _deleting_groups(supervisor):
        while not any(await on_each(supervisor.connected, node_commands.reset_metadata)):
            await asyncio.sleep(_ELECTION_POLL)
        await supervisor.share_metadata([])
        while not all(await on_each(supervisor.connected, node_commands.reset_coordinators)):
            await asyncio.sleep(_ELECTION_POLL)
    supervisor.history.clear()


def restore(supervisor: Supervisor, snapshot: VerifiedSnapshot) -> None:
    """Unlike the rest, this is called from another thread: it sets its own time-out."""
    from tinybroker.local.snapshots import restoring

    async def everywhere(command: Callable[[Any, *A], Awaitable[R]], /, *arguments: *A) -> list[R]:
        return await on_each(supervisor.connected, command, *arguments)

    async def work() -> None:
        await heal(supervisor)
        async with _deleting_groups(supervisor):
            await restoring.restore(everywhere, snapshot)
            supervisor.skips.clear()
        supervisor.history.clear()

    what = f"restore the snapshot {snapshot.path!r}"
    supervisor.run(work(), what, extra=snapshot.size // _SLOWEST_RESTORE_BYTES_PER_S)


@contextlib.asynccontextmanager
async def _deleting_groups(supervisor: Supervisor) -> AsyncIterator[None]:
    """Keep records from the members of the groups that the block deletes, until they know."""
    unaware, nodes = supervisor.history.unaware, supervisor.connected
    members = [*itertools.chain(*await on_each(nodes, node_commands.group_members))]
    unaware.may_reconnect = len(nodes) > 1
    if members:
        connected = await on_each(nodes, NodeFaults.connected_clients)
        if None in connected:
            unaware.may_reconnect = True
        else:  # a member that has hung up is dead
            client_ids = {client_id for each in connected for client_id in each or ()}
            members = [each for each in members if each[2] in client_ids]
    unaware.expect(members)
    try:
        await supervisor.send_conditions()
        yield
    finally:
        unaware.start_waiting()
    await supervisor.send_conditions()


@contextlib.contextmanager
def seeding(supervisor: Supervisor, seed: Seed | None) -> Iterator[None]:
    """Restore the seed, if there is one, into the nodes that the block starts."""
    if seed is not None:
        seed.begin()
    yield
    if seed is not None:
        restore(supervisor, seed.snapshot)
        seed.finish()


async def compact(supervisor: Supervisor, topic: str) -> None:
    if not all(await on_each(supervisor.connected, node_commands.is_compacted, topic)):
        raise ArgumentError(f"topic {topic!r} does not have cleanup.policy=compact")
    await on_each(supervisor.responsive, node_commands.compact, topic)


async def requests(supervisor: Supervisor) -> list[Request]:
    supervisor.recording = True
    await supervisor.send_conditions()
    return list(supervisor.history.requests.values())


async def client_activity(supervisor: Supervisor) -> ClientActivity:
    await supervisor.send_conditions()
    return copy.deepcopy(supervisor.history.activity)


async def active_controllers(supervisor: Supervisor) -> list[LocalNode]:
    nodes = supervisor.connected
    return list(itertools.compress(nodes, await on_each(nodes, node_commands.is_controller)))


async def problems(supervisor: Supervisor) -> list[str]:
    """All that keeps the cluster from being healthy."""
    ready = supervisor.connected
    # A node that an operator removed while it was down is not missed.
    registered = {id for ids in await on_each(ready, node_commands.registered) for id in ids}
    found = [
        f"node {node.id} is {problem}"
        for node in supervisor.nodes
        if not node.removed and (node.running or node.id in registered or not ready)
        for problem in node.problems
    ]
    for seen in await on_each(ready, node_commands.problems):
        found += seen
    if len(set(await on_each(ready, node_commands.metadata_offset))) > 1:
        found.append("the nodes have not all seen the last change")
    return list(dict.fromkeys(found))
