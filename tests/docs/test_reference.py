"""The reference pages list what the code has."""

import inspect
import re

import click
import pytest

import tinybroker
import tinybroker.spark
from tests.docs.pages import PAGES, ROOT, prose
from tinybroker import pytest_plugin
from tinybroker.cli.root import root

API = prose(ROOT / "docs/api.md")
COMMON_TO_SPARK = ("bootstrap_servers", "timeout", "security", "progress")
PUBLIC = {
    name: getattr(package, name)
    for package in (tinybroker, tinybroker.spark)
    for name in package.__all__
}


def own_members(cls):
    """The public attributes that our classes define, without those of `tuple` or `Exception`."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tinybroker")]
    return {name for base in ours for name in vars(base) if not name.startswith("_")}


def options(command):
    yield from (name for parameter in command.params for name in parameter.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from options(command.get_command(context, name))


def test_every_public_name_is_in_the_api_reference():
    names = {*PUBLIC, *(name for name in vars(pytest_plugin) if name.startswith("kafka_"))}
    names.update(*(own_members(each) for each in PUBLIC.values() if inspect.isclass(each)))
    assert not names - set(re.findall(r"`(\w+)[`(]", API))


@pytest.mark.parametrize(("name", "arguments"), re.findall(r"(?m)^(?:\| )?`(\w+)\(([^`]+)\)`", API))
def test_a_signature_in_the_api_reference_names_real_parameters(name, arguments):
    owners = (tinybroker.Cluster, tinybroker.Client, tinybroker.Log, tinybroker, tinybroker.spark)
    function = next(getattr(owner, name) for owner in owners if hasattr(owner, name))
    real = [each for each in inspect.signature(function).parameters if each != "self"]
    if name in tinybroker.spark.__all__:
        real = [each for each in real if each not in COMMON_TO_SPARK]
    shown = re.findall(r"(?:^|, )(\w+)", arguments)
    assert set(shown) <= set(real) if "..." in arguments else shown == real


@pytest.mark.parametrize("page", ["commands.md", "loading.md", "spark.md"])
def test_every_option_on_a_page_of_commands_exists(page):
    shown = re.findall(r"[ `\[](--[a-z-]+)", prose(ROOT / "docs" / page))
    assert not set(shown) - {*options(root), "--help"}


def test_every_command_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    commands = root.list_commands(click.Context(root))
    assert not [name for name in commands if not re.search(rf"(tinybroker |`){name} ", manual)]


def test_every_option_is_in_the_manual():
    """Those of `fault` are the arguments of `Cluster`'s methods."""
    shown = set(re.findall(r"--[a-z-]+", "".join(page.read_text() for page in PAGES)))
    context = click.Context(root)
    commands = [root.get_command(context, name) for name in root.list_commands(context)]
    real = {name for each in commands if each.name != "fault" for name in options(each)}
    assert {name for name in real if name.startswith("--")} - shown == {"--supervised"}


def test_no_install_command_asks_an_index_for_the_project():
    """It is not on PyPI."""
    bare = re.compile(r"""pip install ['"]?tinybroker(?!(\[[\w,]+\])? @)""")
    files = [*PAGES, *ROOT.glob("broker/**/*.py")]
    assert not [path for path in files if bare.search(path.read_text())]


def test_the_architecture_lists_the_packages():
    text = prose(ROOT / "docs/architecture.md")
    listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.*?) \|", text)))
    package = ROOT / "broker/tinybroker"
    modules = [path.stem for path in package.glob("[a-z]*.py")]
    packages = [path.parent.name for path in package.glob("*/__init__.py")]
    assert sorted(listed) == sorted(modules + packages)


def test_the_classes_in_the_map_from_kafka_are_where_it_says():
    text = prose(ROOT / "docs/architecture.md")
    rows = re.findall(r"(?m)^\| [^|]+ \| ([^|]+) \| `([\w/]+\.py)` \|$", text)
    assert rows
    for names, path in rows:
        source = (ROOT / "broker/tinybroker" / path).read_text()
        assert set(re.findall(r"`(\w+)`", names)) <= set(re.findall(r"(?m)^class (\w+)", source))
