"""What a forked child does at once with the objects that it has inherited.

It shares its parent's sockets and locks, but has none of the threads that serve them.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_actions: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


class _HasDescriptor(Protocol):
    def fileno(self) -> int:
        """Negative once it is closed."""


def in_each_child(owner: T, action: Callable[[T], None]) -> None:
    """Call `action(owner)` in every child that is forked while `owner` lives."""
    _actions[owner] = action


def keep_from_children(holder: _HasDescriptor) -> None:
    """No child keeps this descriptor open, so it cannot outlive this process.

    A child takes a moment to let go. To end a socket or a lock at once, shut it down or unlock it.
    """
    if sys.platform != "win32":  # which cannot fork
        opened = os.fstat(holder.fileno())
        in_each_child(holder, lambda inherited: _let_go(inherited.fileno(), opened))


def _let_go(descriptor: int, opened: os.stat_result) -> None:
    """The number stays taken, since its holder may yet close it. If it was reused, it is spared."""
    with suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), opened):
            null = os.open(os.devnull, os.O_RDWR)
            os.dup2(null, descriptor, inheritable=False)
            os.close(null)


def _after_fork() -> None:
    for owner, action in list(_actions.items()):
        action(owner)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
