"""The pytest plugin. Every pytest run loads it, so the broker is imported only when asked for."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tinybroker.testing.cluster import Cluster

_CLUSTER_OPTIONS = ("nodes", "processes", "broker_config", "tls", "users")
_TOPIC_OPTIONS = ("partitions", "replication_factor", "config")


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
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "kafka(nodes=1, topics={name: partitions}, broker_config={}, processes=False, "
        "tls=False, users={name: password}): the cluster that the kafka_cluster fixture starts",
    )


@pytest.fixture
def kafka_cluster(request: pytest.FixtureRequest) -> Cluster:
    """A new tinybroker Cluster for this test. Shape it with @pytest.mark.kafka(...)."""
    from tinybroker import Cluster, CrashError, TinybrokerError

    options = _marked_options(request.node)
    topics = _marked_topics(options.pop("topics", {}))
    try:
        cluster = Cluster(**options).start()
        request.addfinalizer(cluster.close)
        for name, settings in topics.items():
            cluster.create_topic(name, **settings)
    except CrashError:
        raise
    except TinybrokerError as error:
        reason = str(error)
    else:
        return cluster
    raise _refusal(reason)  # out here, pytest prints no chain of errors


@pytest.fixture(scope="session")
def kafka_cluster_session() -> Iterator[Cluster]:
    """A one-node tinybroker Cluster that all tests share. Its reset() empties it."""
    from tinybroker import Cluster

    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _kafka_spark_session() -> Iterator[SparkSession]:
    from tinybroker import TinybrokerError
    from tinybroker.spark.kit import small_session

    try:
        spark = small_session()
    except TinybrokerError as error:
        raise pytest.fail.Exception(f"kafka_spark: {error}", pytrace=False) from None
    yield spark
    spark.stop()


@pytest.fixture
def kafka_spark(
    request: pytest.FixtureRequest,
    _kafka_spark_session: SparkSession,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[SparkSession]:
    """One SparkSession with the Kafka connector, for small data. Queries stop after each test."""
    from tinybroker.spark.kit import one_test

    if "kafka_cluster" in request.fixturenames:
        # So that it closes later: a query whose broker is gone takes a minute to stop.
        request.getfixturevalue("kafka_cluster")
    with one_test(_kafka_spark_session, tmp_path_factory.mktemp("checkpoints")) as spark:
        yield spark


def pytest_runtest_setup(item: pytest.Item) -> None:
    used = getattr(item, "fixturenames", ())
    marked = any(marker.name == "kafka" for marker in item.own_markers)
    if marked and "kafka_cluster_session" in used and "kafka_cluster" not in used:
        raise _refusal("it shapes kafka_cluster, but this test uses kafka_cluster_session")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    """A cluster that outlives a test must not explain the next failure with this one's clients."""
    __tracebackhide__ = True
    try:
        return (yield)
    finally:
        for cluster in _clusters(item):
            cluster._supervisor.observer.forget_clues()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    clusters = _clusters(item)
    if not clusters:
        return (yield)
    from tinybroker.testing.watch import failing_on_crash

    with failing_on_crash([cluster._supervisor for cluster in clusters]):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when != "teardown":
        for cluster in _clusters(item):
            from tinybroker.testing.report import Report

            report.sections.append(("tinybroker", Report(cluster).text()))
    return report


def _clusters(item: pytest.Item) -> list[Cluster]:
    """The running clusters among a test's fixtures, which may be the user's own."""
    module = sys.modules.get("tinybroker.testing.cluster")
    if module is None:
        return []
    values = (getattr(item, "funcargs", None) or {}).values()
    found = {id(each): each for each in values if issubclass(type(each), module.Cluster)}
    return [cluster for cluster in found.values() if cluster._run is not None]


def _marked_options(item: pytest.Item) -> dict[str, Any]:
    """Option by option, a test's marker overrides that of its class, and that its module's."""
    options: dict[str, Any] = {}
    for marker in item.iter_markers("kafka"):
        if marker.args:
            raise _refusal(f"options are given by name, as in nodes=3, not as {marker.args[0]!r}")
        options = {**marker.kwargs, **options}
    _check_names(options, ("topics", *_CLUSTER_OPTIONS), "option")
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
