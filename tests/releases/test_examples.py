"""The tests that a release gave its users as examples pass on today's code."""

import shutil
import sys

import pytest

from tests.support.processes import run

# Its waiting loop throws away what `poll` returns, so it fails now and then on any broker.
RACY = {"094db85": ["test_early_commit.py::test_cure_commit_each_job_when_it_is_done"]}


@pytest.mark.slow
def test_the_examples_pass(release, tmp_path):
    examples = shutil.copytree(release.source / "examples", tmp_path / "examples")
    left_out = [f"--deselect={name}" for name in RACY.get(release.name, [])]
    command = [sys.executable, "-m", "pytest", "-q", "--timeout=120", "--rootdir=.", *left_out]
    summary = run(command, cwd=examples, timeout=280).stdout.splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary, summary
    assert not left_out or f"{len(left_out)} deselected" in summary, summary
