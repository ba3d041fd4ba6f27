"""Peers take turns, so that a slow spell of the machine falls on all of them alike."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from benchmarks.peers import Peer
from benchmarks.run import OURS, Row, Run, Target, no_worse_than

T = TypeVar("T")

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 5


def take(
    peers: Sequence[Peer], sample: Callable[[Peer], T], rounds: int, *, first: int = 0
) -> dict[str, list[T]]:
    """Every other round goes backwards, since a peer pays for what the one before left to do."""
    samples: dict[str, list[T]] = {peer.name: [] for peer in peers}
    for number in range(first, first + rounds):
        for peer in reversed(peers) if number % 2 else peers:
            samples[peer.name].append(sample(peer))
    return samples


def costs(
    run: Run, peers: Sequence[Peer], sample: Callable[[Peer], float]
) -> dict[str, list[float]]:
    """One round; but against a commit three, or five if those three disagree on the target."""
    if run.against is None:
        return take(peers, sample, 1, first=run.number)
    rounds = take(peers, sample, run.scaled(_FEWEST_ROUNDS))
    target = no_worse_than(run.against, is_rate=False)
    pairs = zip(rounds[OURS], rounds[run.against], strict=True)
    if len({target.met(ours, {run.against: theirs}) for ours, theirs in pairs}) > 1:
        more = take(peers, sample, _MOST_ROUNDS - _FEWEST_ROUNDS, first=_FEWEST_ROUNDS)
        rounds = {name: figures + more[name] for name, figures in rounds.items()}
    return rounds


def medians(
    measure: str,
    rounds: Mapping[str, Sequence[float]],
    targets: Sequence[Target] = (),
    *,
    is_rate: bool = False,
) -> Row:
    figures = {name: statistics.median(each) for name, each in rounds.items()}
    return Row(measure, figures, targets, is_rate=is_rate, rounds=rounds)


def percentiles(
    measure: str, waits: Mapping[str, Sequence[Sequence[float]]], targets: Sequence[Target] = ()
) -> list[Row]:
    """The 50th and 99th, over the waits of all rounds. `measure` has `{}` for the number."""

    def at(percentile: int, values: Sequence[float]) -> float:
        return statistics.quantiles(values, n=100)[percentile - 1]

    return [
        Row(
            measure.format(p),
            {name: at(p, [w for one in each for w in one]) for name, each in waits.items()},
            targets,
            rounds={name: [at(p, one) for one in each] for name, each in waits.items()},
        )
        for p in (50, 99)
    ]
