"""Replacing all that a cluster holds by a snapshot: the steps, in their order."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from tinybroker.errors import BrokerError
from tinybroker.local import node_commands
from tinybroker.local.control import A, NodeDownError
from tinybroker.local.snapshots import gate, loading, settings, share_groups
from tinybroker.local.snapshots.file import VerifiedSnapshot
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL = 0.005


class OnEveryNode(Protocol):
    """Runs a command beside each node of a cluster, and gives their results."""

    def __call__(
        self, command: Callable[[Any, *A], Awaitable[T]], /, *arguments: *A
    ) -> Awaitable[list[T]]: ...


async def restore(everywhere: OnEveryNode, snapshot: VerifiedSnapshot) -> None:
    """All nodes must be up. Nothing changes unless the controller accepts every topic."""
    try:
        await everywhere(gate.hold_clients, True)
        await _replace(everywhere, snapshot)
    except KafkaError as error:
        message = f"could not restore the snapshot {snapshot.path!r}: {error.message}"
        raise BrokerError(error.code, message) from None
    finally:
        with contextlib.suppress(NodeDownError):
            await everywhere(gate.hold_clients, False)
    for warning in settings.left_out(snapshot.contents) + share_groups.left_out(snapshot.contents):
        logger.warning("%s", warning)


async def restore_alone(node: BrokerServer, snapshot: VerifiedSnapshot) -> None:
    """For a cluster of one node, which has no supervisor."""

    async def here(command: Callable[[Any, *A], Awaitable[T]], /, *arguments: *A) -> list[T]:
        return [await command(node, *arguments)]

    await restore(here, snapshot)


async def _replace(everywhere: OnEveryNode, snapshot: VerifiedSnapshot) -> None:
    source = snapshot.path, snapshot.checksum
    await _until(any, everywhere, loading.replace_topics, *source, True)
    # Before the topics, or the markers that abort open transactions would land in the new logs.
    await _until(all, everywhere, node_commands.reset_coordinators)
    await _until(any, everywhere, loading.replace_topics, *source, False)
    await _until(all, everywhere, loading.create_internal_topics, *source)
    offset = max(await everywhere(node_commands.metadata_offset))
    await everywhere(node_commands.await_metadata, offset, [])

    count = sum(len(topic.partitions) for topic in snapshot.contents.topics)

    def all_loaded(answers: list[list[tuple[str, int]]]) -> bool:
        return len({tuple(each) for answer in answers for each in answer}) == count

    def all_replaced(answers: list[tuple[int, int]]) -> bool:
        return sum(replaced for replaced, _ in answers) == max(total for _, total in answers)

    await _until(all_loaded, everywhere, loading.load_records, *source)
    await _until(all_replaced, everywhere, loading.load_coordinators, *source)


async def _until(
    is_done: Callable[[list[T]], bool],
    everywhere: OnEveryNode,
    command: Callable[[Any, *A], Awaitable[T]],
    *arguments: *A,
) -> None:
    while not is_done(await everywhere(command, *arguments)):
        await asyncio.sleep(_POLL)
