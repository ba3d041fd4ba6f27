"""Finds the calls by which a node's event loop would wait for its disk."""

import asyncio
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from tinybroker.log.storage import files
from tinybroker.ports.os_disk import OsDisk, OsFile

_BLOCKING_CALLS = {OsFile: ("read", "sync"), OsDisk: ("sync_dir", "remove", "remove_tree")}
_NODE_PACKAGES = tuple(f"tinybroker.{n}." for n in ("log", "coordinators", "controller", "server"))

# What may block, by the start of its name. docs/storage.md states these.
_EXCEPTIONS = (
    # Starting, before the node serves anyone
    "LogManager.open",
    "LogManager.identify",
    "LogManager.set_aside",
    "ClusterMembership.",
    # The last step of a move between directories, and the moment at which a directory fails
    "LogMove._copy_rest",
    "LogMove._switch",
    "LogDirectory._give_up_id",
    # The tests' own: the simulator's look into a log, and workers that run in place
    "stored_batches",
    "InlineWorkers.run",
    "_Workers.run",
)


def blocking_caller():
    """Call this in a blocking call on the loop. The node's functions that led to it, if any."""
    frame, callers = sys._getframe(1), []
    while frame is not None:
        name = frame.f_code.co_qualname
        if name.startswith(_EXCEPTIONS):
            return None
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_NODE_PACKAGES) and module != files.__name__:  # tests use those too
            callers.append(name)
        frame = frame.f_back
    return " < ".join(callers[:8]) or None


@contextmanager
def guarding_real_disks():
    """Gives a list, which gets each blocking call that a node of this process makes on a loop."""
    found = []

    def guard(method):
        def call(*arguments):
            if asyncio._get_running_loop() is not None and (caller := blocking_caller()):
                found.append(f"{method.__qualname__} < {caller}")
            return method(*arguments)

        return call

    with ExitStack() as stack:
        for owner, names in _BLOCKING_CALLS.items():
            for name in names:
                stack.enter_context(patch.object(owner, name, guard(getattr(owner, name))))
        yield found
