"""Exploring and replaying under pytest. The plugin loads this only for a flag or a pinned fault."""

import contextlib
import os
from collections.abc import Callable, Generator, Mapping
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from tinybroker.errors import ArgumentError
from tinybroker.ports.native import processes
from tinybroker.testing import watch
from tinybroker.testing.explore import NODES, RUNS, SECONDS, TIMEOUT, explanation, faults, subtests
from tinybroker.testing.explore.explanation import Wording
from tinybroker.testing.explore.progress import ProgressLine
from tinybroker.testing.explore.search import Exploration, SearchBudget, SearchResult
from tinybroker.testing.explore.trial import Trial

MarkedOptions = Callable[[pytest.Item], Mapping[str, Any]]

_HEADING = "tinybroker: a fault broke this test"


class ExplorePlugin:
    """Each run of a test passes through all of pytest's hooks, but only one run is reported."""

    def __init__(self, config: pytest.Config, marked: MarkedOptions) -> None:
        option = config.option
        self._config = config
        self._marked = marked
        self._budget = SearchBudget(
            option.kafka_explore_runs or RUNS,
            option.kafka_explore_seconds or SECONDS,
            option.kafka_explore_timeout or TIMEOUT,
            option.kafka_explore_pairs,
        )
        self._explores = option.kafka_explore or option.kafka_explore_pairs
        if self._explores and option.kafka_fault is not None:
            raise pytest.UsageError("--kafka-fault replays one fault: leave out --kafka-explore")
        if self._explores and not hasattr(pytest, "version_tuple"):
            raise pytest.UsageError("--kafka-explore needs pytest 7 or later")
        try:
            self._replayed = () if option.kafka_fault is None else faults.parse(option.kafka_fault)
        except ArgumentError as error:
            raise pytest.UsageError(f"--kafka-fault: {error}") from None
        self._explored: Trial | None = None  # that of the exploration's run in progress
        self._trials: dict[pytest.Item, Trial] = {}
        self._reports: list[pytest.TestReport] = []
        self._last_skipped: pytest.Item | None = None
        # These are gathered from attributes of the reports, which pytest-xdist passes on.
        self._summaries: list[tuple[str, str]] = []
        self._misses: list[tuple[str, str]] = []  # the tests that the replayed fault passed by
        self._hits = 0

    def trial_for(self, item: pytest.Item, pinned: object, options: dict[str, Any]) -> Trial | None:
        """The trial that `kafka_cluster` is to be under, if any. It shapes the `options`."""
        if self._explored is not None:
            trial = self._explored
        elif self._replayed and self._marked(item).get("explore", True):
            trial = Trial(self._replayed, self._budget.timeout)
        elif pinned is not None:
            trial = Trial(faults.parse(pinned))
        else:
            return None
        options.setdefault("nodes", NODES)
        self._trials[item] = trial
        return trial

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if self._explored is not None:
            self._reports = runtestprotocol(item, log=False, nextitem=nextitem)
            return True
        if not (self._explores and "kafka_cluster" in getattr(item, "fixturenames", ())):
            return None
        try:
            options = self._marked(item)
        except pytest.fail.Exception:  # the fixture will say what is wrong
            return None
        if not options.get("explore", True) or options.get("fault") is not None:
            return None
        reports = self._explore(item, options)
        reports[-1] = _tear_down(item, nextitem, reports[-1])
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _explore(self, item: pytest.Item, options: Mapping[str, Any]) -> list[pytest.TestReport]:
        """The reports of the run without faults, or of the replay of a failure."""
        first: list[pytest.TestReport] = []
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        alone = not hasattr(self._config, "workerinput")  # and not a worker of pytest-xdist
        line = ProgressLine(item.name, rewrites=alone, every_run=self._config.option.verbose > 0)

        def run(trial: Trial) -> None:
            self._run(item, trial)
            first.extend([] if first else self._reports)

        def show(text: str) -> None:
            if terminal is not None and alone:
                terminal.ensure_newline()
                terminal.flush()
            line.show(text)

        # pytest-timeout has set its timer for the whole test. Each run is to have its own.
        if cancel := getattr(self._config.hook, "pytest_timeout_cancel_timer", None):
            cancel(item=item)
        at_least_once = options.get("at_least_once", False)
        try:
            result = Exploration(run, show, self._budget, at_least_once=at_least_once).explore()
        finally:
            line.clear()
        reports = self._reports if result.failure else first
        failed = any(each.failed for each in reports)
        if not failed:
            subtests.forget_failures(self._config)
        if failed or not result.baseline.failed:  # else it was skipped, or expected to fail
            self._annotate(item, reports, result)
        return reports

    def _run(self, item: pytest.Item, trial: Trial) -> None:
        """The test's own fixtures are torn down afterwards. Those that it shares stay."""
        properties = list(item.user_properties)
        self._explored = trial
        try:
            with subtests.held_back(item.session) as held:
                item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        finally:
            self._explored = None
            self._trials.pop(item, None)
        trial.failed |= not all(each.passed for each in self._reports) and not trial.plan
        self._reports[1:1] = held
        item.user_properties[:] = properties
        item._report_sections.clear()
        if isinstance(item, pytest.Function) and item.cls is not None:
            vars(item).pop("_instance", None)  # the next run gets a new instance of the class
            item._obj = None

    def _annotate(
        self, item: pytest.Item, reports: list[pytest.TestReport], result: SearchResult
    ) -> None:
        if result.baseline.failed and "nodes" not in self._marked(item):
            result.notes.append(f"it ran on {NODES} nodes")
        lines = [result.summary()]
        if result.failure is not None:
            wording = self._wording(item)
            lines.append(f"  it fails under: {wording.replay(faults.name_of(result.failure.plan))}")
            text = explanation.explain(result.failure, result.baseline, wording)
            _add_section(next(each for each in reports if each.failed), text)
        vars(reports[0])["kafka_exploration"] = "\n".join(lines)

    def _wording(self, item: pytest.Item) -> Wording:
        test = processes.command_line([self._typed(item.nodeid)])
        said = self._marked(item).get("at_least_once", False)
        hint = None if said else "@pytest.mark.kafka(at_least_once=True)"
        return Wording(lambda name: f"pytest --kafka-fault={name} {test}", hint)

    def _typed(self, nodeid: str) -> str:
        """A test's id as it is given on the command line, from where pytest was started."""
        path, colons, rest = nodeid.partition("::")
        with contextlib.suppress(ValueError):  # on another drive
            path = os.path.relpath(self._config.rootpath / path, self._config.invocation_params.dir)
        return path.replace(os.sep, "/") + colons + rest

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """A lost record makes many a test wait for ever."""

        def overdue() -> bool:
            return item in self._trials and self._trials[item].overdue()

        def check() -> None:
            __tracebackhide__ = True
            if overdue():
                self._trials[item].note_hang()
                pytest.fail("tinybroker ended this run, which did not finish after its fault")

        with contextlib.ExitStack() as stack:
            if self._replayed or (self._explored is not None and self._explored.plan):
                interrupt = stack.enter_context(watch.interruptible(check))
                stack.enter_context(watch.watching(overdue, interrupt))
            yield

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def note_report(self, item: pytest.Item, report: pytest.TestReport) -> None:
        """Called with each phase's report, before it is logged."""
        trial = self._trials.get(item)
        if trial is None:
            return
        is_first_failure = report.failed and not trial.failed
        trial.failed |= report.failed
        if self._explored is not None:
            return
        if report.skipped:
            self._last_skipped = item
        if is_first_failure and trial.fired:
            trial.finish()
            _add_section(report, explanation.explain(trial, None, self._wording(item)))
        if report.when != "teardown":  # a client may yet commit, as it closes
            return
        del self._trials[item]
        miss = "" if trial.all_fired else explanation.never_fired(trial)
        if trial.plan is self._replayed:
            vars(report)["kafka_fault_missed"] = miss
        elif miss and not (trial.failed or item is self._last_skipped):
            report.outcome, report.longrepr = "failed", miss  # it must not pass in vain

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if found := getattr(report, "kafka_exploration", None):
            self._summaries.append((report.nodeid, found))
        if miss := getattr(report, "kafka_fault_missed", None):
            self._misses.append((report.nodeid, miss))
        self._hits += miss == ""

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_worker = hasattr(self._config, "workerinput")
        only_lists = self._config.option.collectonly
        if self._replayed and not (self._hits or is_worker or only_lists):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._explores and (self._hits or not self._replayed):
            return
        terminalreporter.section("tinybroker exploration")
        for nodeid, text in self._summaries or self._misses:
            line = f"{self._typed(nodeid)}: {text}"
            terminalreporter.line(line, red="\n" in text or not self._explores)
        if not (self._summaries or self._misses):
            terminalreporter.line("No test was dealt a fault. Only one that uses kafka_cluster is.")


def _add_section(report: pytest.TestReport, text: str) -> None:
    """Beside the traceback, where no option that hides captured output hides it."""
    if add := getattr(report.longrepr, "addsection", None):
        add(_HEADING, text)
    else:
        report.sections.append((_HEADING, text))


def _tear_down(
    item: pytest.Item, nextitem: pytest.Item | None, report: pytest.TestReport
) -> pytest.TestReport:
    """End the shared fixtures that the next test has no use for. Gives the teardown's report."""
    capture = item.config.pluginmanager.get_plugin("capturemanager")
    with capture.item_capture("teardown", item) if capture else contextlib.nullcontext():
        call = pytest.CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(nextitem),
            "teardown",
            (KeyboardInterrupt, pytest.exit.Exception),
        )
    if call.excinfo is None or report.failed:
        return report
    return pytest.TestReport.from_item_and_call(item, call)
