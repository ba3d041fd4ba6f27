"""Programs that tests need from outside Python."""

import os
import shutil

import pytest

# A toolchain is one command of its own name, unless it is listed here.
_COMMANDS = {"java": ("java", "javac", "mvn"), "node": ("node", "npm")}


def require(*toolchains):
    """Go on only if every toolchain ("java", "go", "node", "kcat", ...) is installed."""
    for toolchain in toolchains:
        for command in _COMMANDS.get(toolchain, (toolchain,)):
            if shutil.which(command) is None:
                unavailable(f"this test needs {toolchain}, and {command!r} is not on the path")


def unavailable(reason):
    """Skip the test; or fail it in CI, where a skip would hide lost coverage."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
