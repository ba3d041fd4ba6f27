"""The pytest plugin. Every pytest run loads it, so the broker is imported only when asked for."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tinybroker.spark.kit import SharedSpark
    from tinybroker.testing.cluster import Cluster
    from tinybroker.testing.explore.in_pytest import ExplorePlugin

_CLUSTER_OPTIONS = ("nodes", "processes", "broker_config", "tls", "users", "snapshot")
_EXPLORE_OPTIONS = ("explore", "at_least_once", "fault")
_TOPIC_OPTIONS = ("partitions", "replication_factor", "config")
_MAX_CLOSED_REPORTS = 3
_EXPLORER = "tinybroker-explore"  # the plugin that deals faults, once a flag or a marker needs it


class _RunningTest:
    """The clusters that a test has started and not closed, and reports on those that it has."""

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.clusters: list[Cluster] = []
        self.reports: list[str] = []
        self.in_body = False


_tests: list[_RunningTest] = []  # more than one where a test runs pytest


def cluster_started(cluster: Cluster) -> None:
    if _tests:
        _tests[-1].clusters.append(cluster)


def cluster_closing(cluster: Cluster, error: BaseException | None) -> None:
    """Take its report now, if the test has failed or, being still in its body, may yet fail."""
    if not _tests or cluster not in _tests[-1].clusters:
        return
    test = _tests[-1]
    test.clusters.remove(cluster)
    # unittest hands a failure to pytest before it runs the clean-ups.
    failed = isinstance(error, Exception | pytest.fail.Exception)
    failed |= bool(getattr(test.item, "_excinfo", None))
    supervisor = cluster._supervisor
    if supervisor.inherited or supervisor.history.unreported_crashes:  # close() must raise those
        return
    if failed or test.in_body:
        report = _report(cluster, hurried=not failed)
        test.reports = [*test.reports, report][-_MAX_CLOSED_REPORTS:]


def _wrapper(hook: Callable[[pytest.Item], Generator[None, Any, Any]]) -> Callable[..., Any]:
    """`hookimpl(wrapper=True)`, also for pluggy before 1.2, where naming that stops every run."""
    try:
        return pytest.hookimpl(wrapper=True)(hook)
    except TypeError:
        pass

    @functools.wraps(hook)
    def old_style(item: pytest.Item) -> Generator[None, Any, None]:
        __tracebackhide__ = True
        steps = hook(item)
        next(steps)
        outcome = yield
        try:
            if outcome.excinfo:
                steps.throw(outcome.excinfo[1])
            else:
                steps.send(outcome.get_result())
        except StopIteration:
            pass
        except BaseException:
            outcome._excinfo = sys.exc_info()  # to raise it would skip the other plugins' wrappers

    return pytest.hookimpl(hookwrapper=True)(old_style)


class _PlainImports:
    """Finds our modules before pytest does, so that they load from their byte code.

    pytest rewrites the assertions of every package that comes with a plugin. For the whole broker,
    that would hold up the first test in each new environment.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        ours = name.partition(".")[0] in ("tinybroker", "tinybroker_protocol")
        return PathFinder.find_spec(name, path, target) if ours else None


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    finder = _PlainImports()
    sys.meta_path.insert(0, finder)

    def remove() -> None:
        if finder in sys.meta_path:  # a test may have replaced the list
            sys.meta_path.remove(finder)

    early_config.add_cleanup(remove)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tinybroker", "exploring Kafka faults").addoption
    add(
        "--kafka-explore",
        action="store_true",
        help="Run each test that uses kafka_cluster again and again, with a fault in each run.",
    )
    add("--kafka-explore-pairs", action="store_true", help="Explore, and go on to pairs of faults.")
    for name, kind, text in (
        ("runs", int, "The most runs with a fault, for each test (100)."),
        ("seconds", float, "Begin no further run of a test after so long (120)."),
        ("timeout", float, "Fail a run that lasts so many seconds after its fault (60)."),
    ):
        number = functools.partial(_above_zero, kind)
        add(f"--kafka-explore-{name}", type=number, metavar="N", help=text)
    add("--kafka-fault", metavar="NAME", help="Replay a fault that --kafka-explore has named.")


def _above_zero(kind: type[float], text: str) -> float:
    try:
        if (number := kind(text)) > 0:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number above 0")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "kafka(nodes=1, topics={name: partitions}, broker_config={}, processes=False, "
        "tls=False, users={name: password}, snapshot=path, "
        "explore=True, at_least_once=False, fault=name): "
        "the cluster that the kafka_cluster fixture starts, and the faults that it is dealt",
    )
    option = config.option
    if option.kafka_explore or option.kafka_explore_pairs or option.kafka_fault is not None:
        _explorer(config)


def _explorer(config: pytest.Config) -> ExplorePlugin:
    from tinybroker.testing.explore.in_pytest import ExplorePlugin

    found: ExplorePlugin | None = config.pluginmanager.get_plugin(_EXPLORER)
    if found is None:
        config.pluginmanager.register(found := ExplorePlugin(config, _marked_options), _EXPLORER)
    return found


@pytest.fixture
def kafka_cluster(request: pytest.FixtureRequest) -> Cluster:
    """A new tinybroker Cluster for this test. Shape it with @pytest.mark.kafka(...)."""
    from tinybroker import Cluster, CrashError, TinybrokerError

    options = _marked_options(request.node)
    topics = _marked_topics(options.pop("topics", {}))
    if (snapshot := options.get("snapshot")) and isinstance(snapshot, str | os.PathLike):
        options["snapshot"] = request.config.rootpath / snapshot  # wherever pytest is run from
    _, _, fault = (options.pop(name, None) for name in _EXPLORE_OPTIONS)
    cluster = trial = None
    try:
        if fault is not None or request.config.pluginmanager.has_plugin(_EXPLORER):
            trial = _explorer(request.config).trial_for(request.node, fault, options)
        cluster = Cluster(**options).start()
        request.addfinalizer(cluster.close)
        for name, settings in topics.items():
            cluster.create_topic(name, **settings)
        if trial is not None:
            trial.attach(cluster._running)
            request.addfinalizer(trial.finish)
    except CrashError:
        raise
    except TinybrokerError as error:
        reason = str(error)
    else:
        return cluster
    if cluster is not None:
        cluster.close()  # the fault is in the marker, so a report on the cluster would not help
    raise _refusal(reason)  # out here, pytest prints no chain of errors


@pytest.fixture(scope="session")
def kafka_cluster_session() -> Iterator[Cluster]:
    """A one-node tinybroker Cluster that all tests share. Its reset() empties it."""
    from tinybroker import Cluster

    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _kafka_spark_session() -> Iterator[SharedSpark]:
    from tinybroker.spark.kit import SharedSpark

    shared = SharedSpark()
    yield shared
    shared.close()


@pytest.fixture
def kafka_spark(
    request: pytest.FixtureRequest,
    _kafka_spark_session: SharedSpark,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[SparkSession]:
    """One SparkSession with the Kafka connector, for small data. Queries stop after each test."""
    from tinybroker import TinybrokerError
    from tinybroker.spark.kit import one_test

    try:
        session = _kafka_spark_session.session()
    except TinybrokerError as error:
        raise pytest.fail.Exception(f"kafka_spark: {error}", pytrace=False) from None
    if "kafka_cluster" in request.fixturenames:
        # So that it closes later: a query whose broker is gone takes a minute to stop.
        request.getfixturevalue("kafka_cluster")
    with one_test(session, tmp_path_factory.mktemp("checkpoints")) as spark:
        yield spark


@_wrapper
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    _tests.append(test := _RunningTest(item))
    try:
        return (yield)
    finally:
        _tests.remove(test)


def pytest_runtest_setup(item: pytest.Item) -> None:
    used = getattr(item, "fixturenames", ())
    # Without options it is a project's own label, for `-m kafka`.
    marked = any(marker.name == "kafka" and marker.kwargs for marker in item.own_markers)
    if marked and "kafka_cluster_session" in used and "kafka_cluster" not in used:
        raise _refusal("it shapes kafka_cluster, but this test uses kafka_cluster_session")


@_wrapper
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    """A cluster that outlives a test must not explain the next failure with this one's clients."""
    __tracebackhide__ = True
    try:
        return (yield)
    finally:
        for cluster in _clusters(item):
            cluster._running.forget_activity()


@_wrapper
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    tests = [test for test in _tests if test.item is item]
    for test in tests:
        test.in_body = True
    try:
        clusters = _clusters(item)
        if not clusters:
            return (yield)
        from tinybroker.testing.watch import failing_on_crash

        with failing_on_crash([cluster._supervisor for cluster in clusters]):
            return (yield)
    finally:
        for test in tests:
            test.in_body = False


@_wrapper
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if explorer := item.config.pluginmanager.get_plugin(_EXPLORER):
        explorer.note_report(item, report)
    if report.failed and report.when != "teardown":
        closed = [text for test in _tests if test.item is item for text in test.reports]
        for text in [*map(_report, _clusters(item)), *closed]:
            report.sections.append(("tinybroker", text))
    return report


def _report(cluster: Cluster, *, hurried: bool = False) -> str:
    from tinybroker.testing.report import FailureReport

    return FailureReport(cluster).text(hurried=hurried)


def _clusters(item: pytest.Item) -> list[Cluster]:
    """The running clusters that a test has started, or has among its fixtures."""
    kind = getattr(sys.modules.get("tinybroker.testing.cluster"), "Cluster", None)
    if not isinstance(kind, type):
        return []
    values = [*(getattr(item, "funcargs", None) or {}).values()]
    values += [cluster for test in _tests if test.item is item for cluster in test.clusters]
    found = {id(each): each for each in values if issubclass(type(each), kind)}
    return [cluster for cluster in found.values() if cluster._run is not None]


def _marked_options(item: pytest.Item) -> dict[str, Any]:
    """Option by option, a test's marker overrides that of its class, and that its module's."""
    options: dict[str, Any] = {}
    for marker in item.iter_markers("kafka"):
        if marker.args:
            raise _refusal(f"options are given by name, as in nodes=3, not as {marker.args[0]!r}")
        options = {**marker.kwargs, **options}
    _check_names(options, ("topics", *_CLUSTER_OPTIONS, *_EXPLORE_OPTIONS), "option")
    for name in ("explore", "at_least_once"):
        if not isinstance(options.get(name, False), bool):
            raise _refusal(f"{name} must be True or False, not {options[name]!r}")
    return options


def _marked_topics(topics: object) -> dict[str, Mapping[str, Any]]:
    if isinstance(topics, list | tuple):
        return {name: {} for name in topics}
    if not isinstance(topics, Mapping):
        raise _refusal(f"topics must be a list of names or {{name: partitions}}, not {topics!r}")
    wanted = {
        name: each if isinstance(each, Mapping) else {"partitions": each}
        for name, each in topics.items()
    }
    for name, settings in wanted.items():
        _check_names(settings, _TOPIC_OPTIONS, f"option of topic {name!r} named")
    return wanted


def _check_names(given: Mapping[str, object], valid: tuple[str, ...], kind: str) -> None:
    for name in given:
        if name not in valid:
            raise _refusal(f"there is no {kind} {name!r}. Valid: {', '.join(valid)}")


def _refusal(reason: str) -> BaseException:
    return pytest.fail.Exception(f"@pytest.mark.kafka: {reason}", pytrace=False)
