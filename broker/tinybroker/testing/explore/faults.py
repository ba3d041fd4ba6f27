"""The faults that an exploration deals, the requests that each suits, and their names."""

import itertools
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

from tinybroker.errors import ArgumentError
from tinybroker.local.requests.script import Sighting
from tinybroker.testing.explore.moments import Moment
from tinybroker_protocol.errors import ErrorCode

T = TypeVar("T")


class FaultKind(StrEnum):
    LOST_RESPONSE = "lost-response"
    DROPPED_CONNECTION = "dropped-connection"
    RETRIABLE_ERROR = "retriable-error"
    SLOW_ANSWER = "slow-answer"
    LEADER_DIES_BEFORE = "leader-dies-before"
    LEADER_DIES_AFTER = "leader-dies-after"
    COORDINATOR_MOVES = "coordinator-moves"
    REBALANCE = "rebalance"
    REJOIN = "rejoin"
    ABORTED_TRANSACTION = "aborted-transaction"


_LOST, _DROPPED, _ERROR, _SLOW, _BEFORE, _AFTER, _MOVES, _REBALANCE, _REJOIN, _ABORTED = FaultKind

DEATHS = (_BEFORE, _AFTER, _MOVES)

# All that is tried, the likeliest to show a bug first. No answer to JoinGroup is lost: as in Kafka,
# the group would wait out a session for the member that never learnt its id.
CATALOGUE = (
    *(("Produce", _LOST), ("OffsetCommit", _REBALANCE), ("EndTxn", _ABORTED)),
    *(("Produce", _ERROR), ("Produce", _BEFORE), ("TxnOffsetCommit", _REBALANCE)),
    *(("OffsetCommit", _MOVES), ("EndTxn", _LOST), ("Produce", _AFTER), ("Produce", _DROPPED)),
    *(("OffsetCommit", _LOST), ("OffsetCommit", _ERROR), ("OffsetCommit", _REJOIN)),
    *(("EndTxn", _MOVES), ("EndTxn", _ERROR), ("Fetch", _LOST), ("Fetch", _AFTER)),
    *(("Produce", _SLOW), ("OffsetCommit", _DROPPED), ("EndTxn", _DROPPED)),
    *(("TxnOffsetCommit", _MOVES), ("TxnOffsetCommit", _LOST), ("TxnOffsetCommit", _ERROR)),
    *(("Fetch", _SLOW), ("OffsetCommit", _SLOW), ("EndTxn", _SLOW)),
    *(("AddPartitionsToTxn", _ERROR), ("AddOffsetsToTxn", _ERROR), ("InitProducerId", _ERROR)),
    *(("OffsetFetch", _ERROR), ("JoinGroup", _ERROR), ("ListOffsets", _ERROR)),
)
APIS = tuple(dict.fromkeys(api for api, _ in CATALOGUE))
# A client repeats these by the clock, or on its own account, so only its first is a moment.
_ONLY_FIRST = ("OffsetFetch", "JoinGroup", "ListOffsets")
_ERRORS = {
    "Produce": ErrorCode.NOT_ENOUGH_REPLICAS,
    "ListOffsets": ErrorCode.NOT_LEADER_OR_FOLLOWER,
}
_NAME = re.compile(r"([a-z-]+):([\w.-]+):([A-Za-z]+):(?:([\w.-]+):)?([1-9]\d{0,8})", re.ASCII)


class PlannedFault(NamedTuple):
    kind: FaultKind
    moment: Moment

    def __str__(self) -> str:
        return f"{self.kind}:{self.moment}"


FaultPlan = tuple[PlannedFault, ...]  # those of one run


def name_of(plan: FaultPlan) -> str:
    return "+".join(map(str, plan))


def parse(name: object) -> FaultPlan:
    """The inverse of `name_of`."""
    if not isinstance(name, str):
        raise ArgumentError(f"a fault's name is text, not {name!r}")
    return tuple(map(_parse_one, name.strip().split("+")))


def _parse_one(name: str) -> PlannedFault:
    match = _NAME.fullmatch(name)
    if match is None:
        raise ArgumentError(
            f"{name!r} is not the name of a fault, such as lost-response:billing:Produce:orders:2"
        )
    kind, client, api, subject, number = match.groups("")
    if api not in APIS:
        raise ArgumentError(f"no fault is dealt to {api!r}. Valid: {', '.join(sorted(APIS))}")
    if (api, kind) not in CATALOGUE:
        valid = ", ".join(each for other, each in CATALOGUE if other == api)
        raise ArgumentError(f"there is no fault {kind!r} for {api}. Valid: {valid}")
    return PlannedFault(FaultKind(kind), Moment(client, api, subject, int(number)))


def retriable_error(api: str) -> ErrorCode:
    return _ERRORS.get(api, ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)


def suits(kind: FaultKind, request: Sighting) -> bool:
    if request.acks == 0:  # there is no answer to lose, to delay or to refuse with
        return kind in (_DROPPED, _BEFORE)
    if kind in (_REBALANCE, _REJOIN):
        return bool(request.member_id)
    return request.commits or kind is not _ABORTED


def repeats_records(kind: FaultKind, request: Sighting) -> bool:
    """Whether a client that loses nothing has to write or to read some records again."""
    if request.api == "Produce":
        return kind in (_LOST, _AFTER) and not request.idempotent
    return request.api == "OffsetCommit" and kind in (_REBALANCE, _REJOIN)


def candidates(
    moments: Iterable[tuple[Moment, Sighting]], *, deaths: bool, at_least_once: bool
) -> list[PlannedFault]:
    """Each fault at each moment, in turns: one for every row of the catalogue, and then again."""
    series: dict[tuple[str, str, str], list[tuple[Moment, Sighting]]] = {}
    for moment, request in moments:
        if moment.number == 1 or moment.api not in _ONLY_FIRST:
            series.setdefault(moment[:3], []).append((moment, request))
    # A client's first and last request of a kind differ most from the others.
    ordered = in_turns([[each[0], *each[:0:-1][:1], *each[1:-1]] for each in series.values()])
    rows = [
        [
            PlannedFault(kind, moment)
            for moment, request in ordered
            if moment.api == api
            and suits(kind, request)
            and not (at_least_once and repeats_records(kind, request))
        ]
        for api, kind in CATALOGUE
        if deaths or kind not in DEATHS
    ]
    return in_turns(rows)


def in_turns(lists: Sequence[Sequence[T]]) -> list[T]:
    """The first of each list, then the second of each, and so on."""
    return [each for turn in itertools.zip_longest(*lists) for each in turn if each is not None]
