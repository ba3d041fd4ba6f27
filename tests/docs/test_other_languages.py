"""The examples in Go, Node and Java pass under `tinybroker run`."""

import sys

import pytest

from tests.docs.pages import ROOT
from tests.support.processes import run
from tests.support.programs import BUILD_TIMEOUT_S, java_program, node_program
from tests.support.toolchains import require

EXAMPLES = ROOT / "examples"
RUN = [sys.executable, "-m", "tinybroker", "run", "--nodes", 3, "--topic", "orders:1", "--"]


def test_go():
    require("go")
    command = [*RUN, "go", "test", "-count=1", "-vet=off", "-v", "./..."]
    result = run(command, cwd=EXAMPLES / "go", env={"CGO_ENABLED": "0"}, timeout=BUILD_TIMEOUT_S)
    assert "--- PASS: TestOrdersSurviveTheLeader" in result.stdout


def test_node():
    assert "pass 1\n" in run([*RUN, *node_program(EXAMPLES / "node/retry.test.js")]).stdout


def test_java():
    command = java_program(EXAMPLES / "java/LostResponse.java")
    assert "ok: each order is there once" in run([*RUN, *command]).stdout


@pytest.mark.parametrize("name", ["node/package-lock.json", "go/go.mod", "go/go.sum"])
def test_a_lock_file_names_no_registry(name):
    assert "://" not in (EXAMPLES / name).read_text()
