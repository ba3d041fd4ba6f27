"""Running pytest as a user does who explores. As a plugin of that run, it repeats each test."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.processes import run

ROOT = Path(__file__).parents[2]
COUNTS = re.compile(r"(\d+) faults? tried, (\d+) never fired, (\d+) left")


def run_pytest(*words, cwd=ROOT, plugins=(), rounds=1, timeout=280):
    """Only the plugins that are named are loaded, which saves a second."""
    plugins = ["tinybroker", "timeout", *plugins, *([__name__] if rounds > 1 else [])]
    env = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
        "PYTHONPATH": str(ROOT),
        "REPEAT_EACH_TEST": str(rounds),
    }
    command = [sys.executable, "-m", "pytest", "-pno:cacheprovider", *(f"-p{p}" for p in plugins)]
    return run([*command, *words], cwd=cwd, env=env, check=False, timeout=timeout)


def unwrapped(text):
    return " ".join(text.split())


@pytest.fixture(autouse=True, params=range(int(os.environ.get("REPEAT_EACH_TEST", 1))))
def _round():
    pass
