"""What the quorum asks of its users, and what it tells them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from tinybroker.quorum.roster import Member


class StateMachine(Protocol):
    """The replicated state. Equal offsets mean equal states on every node."""

    def apply(self, values: Sequence[bytes], end_offset: int) -> None:
        """One committed batch. The quorum's own batches come with no values."""

    def snapshot(self) -> Iterable[bytes]:
        """The whole state as of the last batch."""

    def restore(self, values: Sequence[bytes], end_offset: int) -> None:
        """Replace the whole state with a snapshot."""


class LeadershipListener(Protocol):
    def elected(self, epoch: int) -> None:
        """This node leads, and has applied all that earlier leaders committed."""

    def resigned(self) -> None:
        """It no longer does. What it appended may or may not be committed later."""


class Predecessor(NamedTuple):
    """The last leader that a node followed. The time is the `AwakeClock`'s."""

    node_id: int
    last_contact_ms: int
    refused: bool


class ReplicaStatus(NamedTuple):
    """A leader's view of one node. The times are the `AwakeClock`'s, None if never in its epoch."""

    member: Member
    voter: bool
    end_offset: int
    last_contact_ms: int | None
    caught_up_ms: int | None
    live: bool
