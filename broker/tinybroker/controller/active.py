"""This node's controller, which is active while the node leads the metadata quorum."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from tinybroker.client.channel import Dialer
from tinybroker.controller import operations
from tinybroker.controller.operation import Operation
from tinybroker.controller.registration import current_broker
from tinybroker.controller.sessions import Connection, Sessions
from tinybroker.controller.state import ControllerState
from tinybroker.controller.survey import Survey
from tinybroker.controller.term import Term
from tinybroker.controller.upkeep import Upkeep
from tinybroker.metadata.view import MetadataView
from tinybroker_protocol.codec import Request
from tinybroker_protocol.errors import ErrorCode, KafkaError

if TYPE_CHECKING:
    from tinybroker.controller.enrolment import Enrolment
    from tinybroker.quorum.runtime import Quorum

_RESUME_MS = 100

T = TypeVar("T")


class ActiveController:
    """Everything raises `KafkaError(NOT_CONTROLLER)` while another node, or none, is active."""

    def __init__(
        self, dialer: Dialer, quorum: "Quorum", metadata: MetadataView, enrolment: "Enrolment"
    ) -> None:
        self._dialer = dialer
        self._quorum = quorum
        self._metadata = metadata
        self._enrolment = enrolment
        self._active: tuple[Term, Sessions] | None = None
        quorum.watch(self)

    @property
    def is_active(self) -> bool:
        return self._active is not None

    def elected(self, epoch: int) -> None:
        self._begin_term()

    def resigned(self) -> None:
        if self._active is not None:
            self._active[0].end(self._not_controller())

    def _begin_term(self) -> None:
        view, quorum = self._metadata, self._quorum
        random = self._dialer.ports.random
        state = ControllerState(view.node_id, view.image.copy(), view.static_config, random, self)
        term = Term(view.node_id, state, quorum, self._dialer, self._term_ended)
        sessions = Sessions(term, quorum.awake.now_ms)
        self._active = term, sessions
        sessions.start(quorum.predecessor)
        Survey(term)
        Upkeep(term, self._enrolment)
        term.write([], state.all_partitions())

    def _term_ended(self) -> None:
        term, _ = self._current()
        self._active = None
        if self._quorum.is_leader:
            self._dialer.tasks.spawn(self._resume(term, self._quorum.epoch))

    async def _resume(self, failed: Term, epoch: int) -> None:
        """After a failed write, such as to a full disk, start again from what the log holds."""
        with suppress(KafkaError):
            await failed.committed()
        await self._dialer.ports.clock.sleep(_RESUME_MS)
        if self._quorum.is_leader and self._quorum.epoch == epoch:
            self._begin_term()

    async def run(self, operation: Operation[T], version: int = 0) -> tuple[T, int]:
        """The operation's response, and the offset at which an image holds its effects.

        Even a refusal waits for the commit of the records that it rests on.
        """
        term, _ = self._current()
        try:
            records, response = operation(term.state.context(version))
        except KafkaError:
            await term.committed()
            raise
        if records:
            term.write(records)
        offset = term.image.offset
        await term.committed()
        return response, offset

    async def execute(self, request: Request[Any], version: int) -> tuple[Any, int]:
        operate = operations.find(request.API_KEY).operate
        return await self.run(lambda context: operate(context, request), version)

    def heartbeat(self, node_id: int, broker_epoch: int, connection: Connection | None) -> None:
        term, sessions = self._current()
        sessions.heard(current_broker(term.image, node_id, broker_epoch), connection)

    def directory_of(self, node_id: int) -> bytes | None:
        member = self._quorum.roster.member(node_id)
        return None if member is None else member.directory_id

    def is_connected(self, node_id: int) -> bool:
        return self._current()[1].is_connected(node_id)

    def check_removal(self, node_id: int) -> None:
        self._enrolment.check_removal(node_id)

    def _current(self) -> tuple[Term, Sessions]:
        if self._active is None:
            raise self._not_controller()
        return self._active

    def _not_controller(self) -> KafkaError:
        node_id = self._metadata.node_id
        return KafkaError(ErrorCode.NOT_CONTROLLER, f"Node {node_id} is not the controller.")
