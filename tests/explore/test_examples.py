"""Exploration finds the bug of each application in examples/explore, and none in its cure.

`EXPLORE_ROUNDS=10` replays each bug and explores each cure ten times, and `EXPLORE_BUSY_LOOPS=2`
does so beside two busy processes.
"""

import contextlib
import os
import re
import sys

import pytest

from tests.support.exploring import COUNTS, ROOT, run_pytest, unwrapped
from tests.support.processes import Process

ROUNDS = int(os.environ.get("EXPLORE_ROUNDS", 1))
REPLAYS = max(ROUNDS, 3)
BUSY_LOOPS = int(os.environ.get("EXPLORE_BUSY_LOOPS", 0))

# The fault that shows each bug, what follows at the broker, and the cure.
BUGS = {
    "no_idempotence": (
        "lost-response:checkout:Produce:payments:1",
        "'10 EUR' was written twice to 'payments', at offsets 0 and 1.",
        "Set enable.idempotence=true and leave retries to the client",
    ),
    "acks_1": (
        "leader-dies-before:auditor:Produce:audit:1",
        "'login' was acknowledged with acks=1, and is gone from 'audit'.",
        "Produce with acks=all",
    ),
    "ignored_error": (
        "retriable-error:outbox:Produce:signups:1",
        "'ann' was refused with NOT_ENOUGH_REPLICAS and was not sent again",
        "Check the result of every send",
    ),
    "commit_first": (
        "retriable-error:billing:Produce:invoices:1",
        "'invoices' has 1 record, against 2 without the fault.",
        "Commit an offset only after the work",
    ),
    "unrepeatable_work": (
        "rebalance:bank:OffsetCommit:bank:1",
        "'bank' was given offsets 0 to 1 of partition 0 of 'deposits' again.",
        "Make the work safe to repeat",
    ),
    "reordering": (
        "retriable-error:tracker:Produce:parcels:1",
        "'delivered' (key 'p-1') was sent after 'packed' (key 'p-1'), and is before it",
        "which keeps the order through retries",
    ),
    "offsets_outside_transaction": (
        "rebalance:shipping:OffsetCommit:shipping:1",
        "'book' was written twice to 'labels'",
        "with send_offsets_to_transaction",
    ),
    "read_uncommitted": (
        "aborted-transaction:teller:EndTxn:teller:1",
        "'statement' read 'ann -10' at offset 0 of 'ledger', which was never committed.",
        "isolation.level=read_committed",
    ),
}
QUICK = ("no_idempotence",)

pytestmark = pytest.mark.timeout(300 * ROUNDS)
each_example = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in BUGS]
)


@pytest.fixture(scope="module", autouse=True)
def _busy_loops(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        for _ in range(BUSY_LOOPS):
            log = tmp_path_factory.mktemp("busy") / "log"
            stack.enter_context(Process([sys.executable, "-c", "while True: pass"], log))
        yield


def run_example(name, version, flag, rounds=1):
    words = [f"examples/explore/test_{name}.py", "-k", version, flag, "--show-capture=no"]
    words.append("--kafka-explore-seconds=280")  # on a busy machine too, every fault is tried
    return run_pytest(*words, plugins=["asyncio"], rounds=rounds, timeout=280 * rounds).stdout


def test_every_example_is_listed():
    assert {path.stem for path in ROOT.glob("examples/explore/*.py")} == {f"test_{n}" for n in BUGS}


@each_example
def test_the_bug_is_found_and_explained(name):
    fault, effect, cure = BUGS[name]
    output = run_example(name, "buggy", "--kafka-explore")
    assert f"Replay: pytest --kafka-fault={fault} " in output, output
    assert effect in unwrapped(output) and cure in unwrapped(output), output
    assert re.search(r"= 1 failed, 1 deselected", output), output


@each_example
def test_each_replay_fails(name):
    fault, _, cure = BUGS[name]
    output = run_example(name, "buggy", f"--kafka-fault={fault}", REPLAYS)
    assert f"= {REPLAYS} failed, {REPLAYS} deselected" in output, output
    assert unwrapped(output).count(cure) == REPLAYS, output


@pytest.mark.slow
@each_example
def test_the_cure_passes_every_fault(name):
    output = run_example(name, "cured", "--kafka-explore", ROUNDS)
    print(output)
    assert f"= {ROUNDS} passed, {ROUNDS} deselected" in output
    counts = [tuple(map(int, each)) for each in COUNTS.findall(output)]
    assert len(counts) == ROUNDS
    assert all(tried - never_fired >= 6 and not left for tried, never_fired, left in counts)
    assert len(re.findall(r"(?m) left, in [\d.]+ s$", output)) == ROUNDS, "a run failed, if once"


@pytest.mark.parametrize("page", ["README.md", "docs/explore.md"])
def test_the_manual_shows_what_is_printed(page):
    fault, effect, cure = BUGS["no_idempotence"]
    text = unwrapped((ROOT / page).read_text())
    assert f"--kafka-fault={fault}" in text and effect in text and cure in text
