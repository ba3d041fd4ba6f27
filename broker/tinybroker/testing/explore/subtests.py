"""pytest logs a subtest as soon as it ends. An exploration reports only one of its runs."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest


class _HoldingHooks:
    """A test's hooks, but that its reports go into a list."""

    def __init__(self, hooks: object, held: list[pytest.TestReport]) -> None:
        self._hooks = hooks
        self._held = held

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._held.append(report)


@contextlib.contextmanager
def held_back(session: pytest.Session) -> Iterator[list[pytest.TestReport]]:
    """Gives the reports that would have been logged in the block."""
    held: list[pytest.TestReport] = []
    usual = session.gethookproxy
    forget_failures(session.config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(session), "gethookproxy", lambda path: _HoldingHooks(usual(path), held))
        yield held


def forget_failures(config: pytest.Config) -> None:
    """pytest would fail a test for the subtests that failed in any of its runs."""
    with contextlib.suppress(ImportError, KeyError):  # before pytest 9, or with -p no:subtests
        from _pytest.subtests import failed_subtests_key

        config.stash[failed_subtests_key].clear()
