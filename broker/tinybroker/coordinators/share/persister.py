"""Keeping one group's share partitions at its coordinator, wherever that is.

A leader answers an acknowledgement only once its state is committed there, so the next leader
loads it. It sends records, too, only after a write that followed their acquisition. That write
changes little, but a leader that has been replaced is refused it, and so delivers nothing that was
accepted at its successor.
"""

from collections.abc import Awaitable, Callable, Mapping

from tinybroker.coordinators.share.partition_leader import SharePartitionLeader
from tinybroker.ports.clock import Clock
from tinybroker.ports.signal import Signal
from tinybroker.ports.slices import pause
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.share_state_request import ShareStateChange, ShareStateRequest
from tinybroker_protocol.messages.share_state_response import ShareStateResponse, ShareStateResult

AskCoordinator = Callable[[ShareStateRequest], Awaitable[ShareStateResponse]]

_REQUEST_BYTES = 32 << 10
_CHANGE_BYTES = 100  # as it is stored, beside the group's id and the deliveries


class Persister:
    """One request is under way at a time, and takes all that has changed since the last.

    A write holds a partition's whole state, so one that fails is simply made again.
    """

    def __init__(
        self,
        group_id: str,
        clock: Clock,
        tasks: Tasks,
        ask: AskCoordinator,
        on_refused: Callable[[SharePartitionLeader, KafkaError], None],
        on_idle: Callable[[], None],
    ) -> None:
        self.is_busy = False
        self.progressed = Signal(clock)
        self._group_id = group_id
        self._clock = clock
        self._tasks = tasks
        self._ask = ask
        self._on_refused = on_refused
        self._on_idle = on_idle
        self._queue: dict[SharePartitionLeader, None] = {}

    def enqueue(self, partition: SharePartitionLeader) -> None:
        self._queue[partition] = None
        if not self.is_busy:
            self.is_busy = True
            self._tasks.spawn_sliced(self._run())

    async def settle(self, versions: Mapping[SharePartitionLeader, int], timeout_ms: int) -> None:
        """Wait until each has saved that version or has ended, or the time is up."""
        waiting = list(versions)

        def is_settled() -> bool:
            while waiting and (
                waiting[-1].error or waiting[-1].saved_version >= versions[waiting[-1]]
            ):
                waiting.pop()
            return not waiting

        await self.progressed.until(is_settled, timeout_ms)

    async def _run(self) -> None:
        backoff = ExponentialBackoff(20, 1000)
        while sent := self._take():
            request = ShareStateRequest(group_id=self._group_id, partitions=[*sent.values()])
            try:
                results = (await self._ask(request)).partitions
            except KafkaError as error:
                if error.code is not ErrorCode.GROUP_ID_NOT_FOUND:
                    self._queue |= dict.fromkeys(sent)
                    await self._clock.sleep(backoff.next_ms())
                    continue
                refusal = ShareStateResult(error_code=error.code, error_message=error.message)
                results = [refusal] * len(sent)
            backoff.reset()
            for (partition, change), result in zip(sent.items(), results, strict=True):
                self._note(partition, change, result)
            self.progressed.notify()
            await pause()
        self.is_busy = False
        self._on_idle()

    def _take(self) -> dict[SharePartitionLeader, ShareStateChange]:
        sent, size = {}, 0
        while self._queue and size < _REQUEST_BYTES:
            del self._queue[partition := next(iter(self._queue))]
            if partition.error is None:
                change = sent[partition] = _change_of(partition)
                size += _CHANGE_BYTES + len(self._group_id) + len(change.deliveries)
        return sent

    def _note(
        self, partition: SharePartitionLeader, change: ShareStateChange, result: ShareStateResult
    ) -> None:
        if result.error_code:
            self._on_refused(partition, KafkaError(result.error_code, result.error_message))
            return
        if not partition.is_loaded:
            partition.load(result.token, result.start_offset, result.deliveries)
        partition.saved_version = change.sequence


def _change_of(partition: SharePartitionLeader) -> ShareStateChange:
    topic_id, index = partition.key
    return ShareStateChange(
        topic_id=topic_id,
        partition=index,
        leader_epoch=partition.leader.leader_epoch,
        token=partition.token,
        sequence=partition.version,
        start_offset=partition.state.start_offset,
        deliveries=bytes(partition.state.deliveries.rstrip(b"\0")),
    )
