"""The rules of the broker's layout that the import contracts in pyproject.toml cannot state."""

import ast
import re
import sys
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import tinybroker
from tests.support.processes import run

ROOT = Path(tinybroker.__file__).parent
MODULES = sorted(ROOT.rglob("*.py"))

START_A_NODE = """
import asyncio, sys
from tinybroker.config.broker import BrokerConfig
from tinybroker.server.apis.dispatch import Route
from tinybroker.server.apis.table import APIS
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker.server.node.system import system_ports

async def main():
    settings = {"log.dirs": sys.argv[1], "listeners": "PLAINTEXT://127.0.0.1:0"}
    node = BrokerServer(BrokerConfig.parse(settings), system_ports(durable=False))
    await node.bind()
    await node.start()
    for api in APIS:
        Route(api, None).refuse
    await node.stop()

asyncio.run(main())
print(*sys.modules)
"""


def test_no_folder_has_more_than_25_modules():
    counts = Counter(str(path.parent.relative_to(ROOT)) for path in MODULES)
    assert {folder: count for folder, count in counts.items() if count > 25} == {}


def test_no_two_classes_share_a_name():
    """But for a class of `ports/posix` and its twin, of which a process has only one."""
    places = defaultdict(list)
    for path in MODULES:
        twin = ROOT / "ports" / "posix" / path.name
        twins_text = twin.read_text() if path.parent.name == "windows" and twin.exists() else ""
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef) and not re.search(
                rf"class {node.name}\b", twins_text
            ):
                places[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


@pytest.mark.parametrize("package", ["tinybroker", "tinybroker_protocol"])
def test_no_modules_import_each_other(package):
    """Imports count wherever they stand: also in a function, and for types only."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_a_node_with_all_its_apis_loads_nothing_for_http_or_spark(tmp_path):
    loaded = run([sys.executable, "-c", START_A_NODE, str(tmp_path)]).stdout.split()
    assert "tinybroker.server.apis.records.fetch" in loaded
    unwanted = {"http", "metrics", "prometheus_client", "spark", "pyspark", "pyarrow"}
    assert [name for name in loaded if unwanted & set(name.split("."))] == []
    for_the_registry = ("h11", "tinybroker.schemas", "tinybroker.ports.isolation")
    assert [name for name in loaded if name.startswith(for_the_registry)] == []
