"""A failure under faults, in plain words: what was done, what followed, and the usual cure."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

from tinybroker.testing.explore import effects, faults
from tinybroker.testing.explore.effects import Harm
from tinybroker.testing.explore.faults import FaultKind
from tinybroker.testing.explore.script import SLOW_MS, Exchange
from tinybroker.testing.explore.trial import Trial

_WIDTH, _INDENT = 96, 8
_MAX_EFFECTS = 5

_DONE = {
    FaultKind.LOST_RESPONSE: "The broker applied {request}, and its response was lost.",
    FaultKind.DROPPED_CONNECTION: "The connection dropped before {request} was applied.",
    FaultKind.RETRIABLE_ERROR: "The broker refused {request} with {error}, which is retriable.",
    FaultKind.SLOW_ANSWER: f"The broker took {SLOW_MS / 1000:g} s to answer {{request}}.",
    FaultKind.LEADER_DIES_BEFORE: "The leader took {request}, and died before a follower had it.",
    FaultKind.LEADER_DIES_AFTER: "The leader served {request}, and died before it could answer.",
    FaultKind.COORDINATOR_MOVES: "The coordinator died as {request} came. Another node took over.",
    FaultKind.REBALANCE: "A rebalance took the member's partitions, just before {request}.",
    FaultKind.REJOIN: "The group's members were told to join again, at {request}.",
    FaultKind.ABORTED_TRANSACTION: (
        "The transaction was aborted just before {request}, as by a restart of its producer."
    ),
}
_ACKS = "Produce with acks=all, so that a write is acknowledged only when the followers have it."
_ISOLATION = "Consume with isolation.level=read_committed."
_ORDER = "Set enable.idempotence=true, which keeps the order through retries."
_IDEMPOTENCE = "Set enable.idempotence=true and leave retries to the client, which writes once."
_COMMIT_LAST = "Commit an offset only after the work for it is done and acknowledged."
_DELIVERY = "Check the result of every send, and send again or stop if it failed."
_OFFSETS_IN_TRANSACTION = (
    "Commit the offsets inside the transaction, with send_offsets_to_transaction."
)
_REPEATABLE = (
    "Expect a commit to fail and its records to come again. Make the work safe to repeat, as by "
    "storing each record's id or offset with its result."
)
_RESTART = (
    "When a transaction fails, start a new producer, go back to the committed offsets, and repeat "
    "the transaction. If a supervisor does that in production, do it in the test too."
)
_RETRY = (
    "Let the client retry, and treat its retriable errors as passing. Leave a few seconds for "
    "that in the time-outs of the application and of the test."
)


class Wording(NamedTuple):
    """What differs between the front ends. `replay` gives the command for a fault's name."""

    replay: Callable[[str], str]
    at_least_once: str | None  # how to say so, unless that has been said


def explain(trial: Trial, baseline: Trial | None, wording: Wording) -> str:
    found = effects.find(trial, baseline)
    harms = {each.harm for each in found}
    followed = [each.text for each in found[:_MAX_EFFECTS]]
    if not followed and trial.topics:
        followed.append("No record was lost, repeated or reordered in the topics.")
    if trial.hung:
        followed.append(f"The run was ended, being still at work {trial.timeout:.0f} s later.")
    if trial.trouble:
        followed.insert(
            0, f"The cluster did not heal, so the test is not to blame: {trial.trouble}"
        )
    cures = [_cure(trial, harms)]
    repeats = harms & {Harm.WRITTEN_TWICE, Harm.READ_TWICE} or any(
        each.fault and faults.repeats_records(each.fault.kind, each.request) for each in trial.fired
    )
    loses = harms & {Harm.LOST, Harm.NEVER_WRITTEN, Harm.REORDERED, Harm.READ_UNCOMMITTED}
    if repeats and not loses and wording.at_least_once:
        cures.append(f"If records may repeat by design, say so: {wording.at_least_once}")
    parts = {
        "Fault:": [_done(each) for each in trial.fired],
        "Effect:": followed,
        "Cure:": cures,
    }
    lines = [
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=("" if number else label).ljust(_INDENT),
            subsequent_indent=" " * _INDENT,
            break_on_hyphens=False,
        )
        for label, texts in parts.items()
        for number, text in enumerate(texts)
    ]
    return "\n".join([*lines, f"Replay: {wording.replay(faults.name_of(trial.plan))}"])


def never_fired(trial: Trial) -> str:
    """For a replay that has passed without its fault."""
    fired = [each.fault for each in trial.fired]
    fault = next(each for each in trial.plan if each not in fired)
    seen = {moment[:3]: moment for each in trial.journal for moment in each.moments}
    near = [str(each) for each in seen.values() if each.api == fault.moment.api][:_MAX_EFFECTS]
    instead = f"the run got as far as {', '.join(near)}" if near else "no such request came"
    return f"the fault {fault} never fired: {instead}"


def _done(exchange: Exchange) -> str:
    assert exchange.fault is not None
    kind, (client, api, subject, number) = exchange.fault
    ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if number % 100 in (11, 12, 13) else number % 10)
    link = {"Produce": "to", "Fetch": "from"}.get(api, "for")
    request = f"the {number}{ending or 'th'} {api} of {client!r}"
    request += f" {link} {subject!r}" if subject else ""
    return _DONE[kind].format(request=request, error=faults.retriable_error(api).name)


def _cure(trial: Trial, harms: set[Harm]) -> str:
    apis = [each.request.api for each in trial.journal]
    hit = {(each.request.api, each.fault.kind) for each in trial.fired if each.fault}
    for harm, cure in (
        (Harm.LOST, _ACKS),
        (Harm.READ_UNCOMMITTED, _ISOLATION),
        (Harm.REORDERED, _ORDER),
    ):
        if harm in harms:
            return cure
    if Harm.NEVER_WRITTEN in harms and "EndTxn" not in apis:
        commits_first = "OffsetCommit" in apis[: apis.index("Produce")]
        return _COMMIT_LAST if commits_first else _DELIVERY
    if ("EndTxn", FaultKind.ABORTED_TRANSACTION) in hit:
        return _RESTART
    if Harm.WRITTEN_TWICE in harms and "EndTxn" in apis and "OffsetCommit" in apis:
        return _OFFSETS_IN_TRANSACTION
    if hit & {("OffsetCommit", FaultKind.REBALANCE), ("OffsetCommit", FaultKind.REJOIN)}:
        return _COMMIT_LAST if Harm.FEWER in harms else _REPEATABLE
    if Harm.WRITTEN_TWICE in harms and not all(
        each.request.idempotent for each in trial.journal if each.request.api == "Produce"
    ):
        return _IDEMPOTENCE
    if harms & {Harm.WRITTEN_TWICE, Harm.READ_TWICE} and "EndTxn" not in apis:
        return _REPEATABLE
    return _RESTART if "EndTxn" in apis else _RETRY
