"""Prints, as a JSON list of sentences, the public face of the tinybroker that Python imports.

`python public_face.py DOCS` looks for what the manual in DOCS names. It is run on a release and on
today's code, so it uses nothing but the public face itself, and nothing of the tests.
"""

import contextlib
import inspect
import json
import re
import runpy
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from unittest import mock

import click
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tinybroker
import tinybroker.spark
from tinybroker_protocol import framing
from tinybroker_protocol.messages import offset_commit_request as commits
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest

RESOURCES = {"topic": (2, "orders"), "broker": (4, "1"), "group": (32, "billing")}
PYTEST_OPTIONS = (
    "--disable-plugin-autoload",
    "-ptinybroker",
    "--assert=plain",
    "--strict-markers",
    "--color=no",
)
SAMPLE_VALUES = ("0", "1", "1000", "10485760", "true", "false", "text", "")


def python_api(page):
    """Names, attributes and arguments, as far as the page has a word for them."""
    words = {word for code in re.findall(r"`([^`\n]+)`", page) for word in re.findall(r"\w+", code)}
    words |= {"__enter__", "__exit__"}
    instances = _instances()
    for module in (tinybroker, tinybroker.spark):
        for name in words & set(module.__all__):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"{path} exists"
            if re.search(rf"`{name}\(", page):
                yield from _arguments(path, thing)
            if inspect.isclass(thing):
                yield from _members(path, thing, words, instances.get(thing, ()))


def _members(path, kind, words, instance_attributes):
    for base in kind.__mro__[1:]:
        if base.__module__ == "builtins" or base.__name__ in tinybroker.__all__:
            yield f"{path} is a {base.__name__}"
    for name in words & {*dir(kind), *instance_attributes}:
        member = getattr(kind, name, None)
        yield f"{path}.{name} is {'a method' if callable(member) else 'an attribute'}"
        if inspect.isfunction(member) and not name.startswith("_"):
            yield from _arguments(f"{path}.{name}", member)


def _instances():
    """The attributes of live objects, some of which their classes do not show."""
    with tinybroker.Cluster() as cluster, tinybroker.connect(cluster.bootstrap_servers) as client:
        with pytest.raises(tinybroker.BrokerError) as refusal:
            cluster.records("unknown")
        fault = cluster.drop_response("Produce")
        objects = [cluster, client, client.log("orders"), cluster.node(1), fault]
        return {type(each): dir(each) for each in objects} | {
            tinybroker.BrokerError: dir(refusal.value)
        }


def _arguments(path, function):
    required = []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind is each.KEYWORD_ONLY else f" at {position}"
        yield f"{path} takes {each.name}, {each.kind.description}{place}"
        if each.default is not each.empty:
            yield f"{path} takes {each.name} with the default {each.default!r}"
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    yield f"{path} requires only {required}"


def commands():
    """All that `--help` shows, since the manual refers to it."""
    with mock.patch.object(click.Command, "main", autospec=True) as main:
        runpy.run_module("tinybroker", run_name="__main__")
    yield from _command("tinybroker", main.call_args.args[0])


def _command(path, command):
    yield f"`{path}` is a command"
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        if getattr(each, "hidden", False):
            continue
        info = each.to_info_dict()
        names = [f"argument {arguments.index(each)}"] if each in arguments else each.opts
        for name in [*names, *each.secondary_opts]:
            yield f"`{path}` takes {name}"
            for trait in ("is_flag", "multiple", "nargs", "default", "envvar"):
                if info.get(trait) is not None:
                    yield f"`{path}` takes {name} with {trait} {info[trait]!r}"
            for choice in info["type"].get("choices", ()):
                yield f"`{path}` takes {name} {choice}"
    required = ["argument" if p in arguments else p.opts[0] for p in command.params if p.required]
    yield f"`{path}` requires only {sorted(required)}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _command(f"{path} {name}", command.get_command(context, name))


def settings(page):
    """What a node describes, and which values it takes for each name on the page."""
    described = set()
    with tinybroker.Cluster() as cluster:
        cluster.create_topic("orders")
        for kind, (number, resource) in RESOURCES.items():
            asked = DescribeConfigsResource(
                resource_type=number, resource_name=resource, configuration_keys=None
            )
            (result,) = _call(
                cluster.bootstrap_servers, DescribeConfigsRequest(resources=[asked])
            ).results
            for each in result.configs:
                described.add(each.name)
                yield f"setting {each.name} of a {kind} exists"
                if each.config_source == 5:  # the default, not what `Cluster` chose
                    yield f"setting {each.name} of a {kind} has the default {each.value!r}"
                if not each.read_only:
                    yield f"setting {each.name} of a {kind} is dynamic"
        for name, only in set(re.findall(r"`([a-z]+(?:\.[a-z0-9]+)+)(?:=([^`]+))?`", page)):
            values = [
                value
                for value in {only, *SAMPLE_VALUES}
                if _takes(tinybroker.Cluster, broker_config={name: value})
            ]
            if not values and name not in described:
                for_topics = _takes(cluster.create_topic, name, config={name: "1"})
                values = ["1"] if for_topics or _serve_takes(name) else []
            yield from (f"setting {name} may be {value!r}" for value in values)


def _takes(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except tinybroker.TinybrokerError:
        return False
    return True


def _serve_takes(name):
    """For the settings that `Cluster` chooses itself."""
    with _serving("--set", f"{name}=1") as ready_line:
        return "ready" in ready_line


@contextlib.contextmanager
def _serving(*options):
    command = [sys.executable, "-m", "tinybroker", "serve", "--host=127.0.0.1", "--port=0"]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [*command, *options], cwd=directory, stdout=subprocess.PIPE, text=True
        ) as node,
    ):
        try:
            yield node.stdout.readline()
        finally:
            node.kill()


def metrics():
    """Types and labels, on two nodes that were given something of each kind to count."""
    leads_all = [
        "--set=offsets.topic.num.partitions=1",
        "--set=auto.replica.rebalance.enable=false",
    ]
    with _serving("--metrics-port", "0", *leads_all) as first:
        address = re.search(r"ready on (\S+)", first)[1]
        with tinybroker.connect(address) as client:
            client.create_topic("orders", replication_factor=1)
            client.log("orders").append(b"value")
            with pytest.raises(tinybroker.BrokerError):
                client.create_topic("orders")
        _commit_an_offset(address)
        with _serving("--join", address):
            with _socket(address) as stranger, contextlib.suppress(ConnectionError):
                stranger.sendall(b"\xff" * 8)
                stranger.recv(1)
            port = re.search(r"metrics on port (\d+)", first)[1]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            pages = {}
            for path in ("/healthz", "/readyz", "/metrics"):
                with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
                    pages[path] = response.read().decode()
                    yield f"GET {path} gives {response.status}"
    for family in text_string_to_metric_families(pages["/metrics"]):
        name = family.name + ("_total" if family.type == "counter" else "")
        if name.startswith("tinybroker_"):
            yield f"metric {name} is a {family.type}"
            for sample in family.samples:
                yield from (f"metric {name} has the label {label}" for label in sample.labels)


def _commit_an_offset(address):
    partition = commits.OffsetCommitRequestPartition(partition_index=0, committed_offset=0)
    topic = commits.OffsetCommitRequestTopic(name="orders", partitions=[partition])
    request = commits.OffsetCommitRequest(group_id="billing", topics=[topic])
    deadline = time.monotonic() + 60
    _call(address, FindCoordinatorRequest(key="billing"), 3)
    while code := _call(address, request, 8).topics[0].partitions[0].error_code:
        assert time.monotonic() < deadline, f"the commit still fails with {code}"


def _socket(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), 60)


def _call(address, request, version=None):
    version = request.MAX_VERSION if version is None else version
    with _socket(address) as connection, connection.makefile("rb") as answers:
        connection.sendall(framing.encode_request(request, version, 0, "tests"))
        (size,) = framing.SIZE.unpack(answers.read(framing.SIZE.size))
        return framing.decode_response(request.response_type(), answers.read(size), version)


def pytest_plugin(page):
    """The fixtures that pytest finds, and the options with which a marked test runs."""
    section = page.partition("## pytest")[2].partition("\n## ")[0]
    fixtures = re.findall(r"^\| `(\w+)` \| A fixture", section, re.MULTILINE)
    options = re.findall(r"`(\w+)`", re.search(r"mark\.kafka.* with (.*)", section)[1])
    defaults = {n: p.default for n, p in inspect.signature(tinybroker.Cluster).parameters.items()}
    source = ["import pytest"]
    for name in options:
        source += [f"@pytest.mark.kafka({name}={defaults.get(name, [])!r})"]
        source += [f"def test_{name}(kafka_cluster): pass"]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "test_marker.py").write_text("\n".join(source))
        found, ran = (
            subprocess.run(
                [sys.executable, "-m", "pytest", *PYTEST_OPTIONS, option],
                cwd=directory,
                capture_output=True,
                text=True,
            ).stdout
            for option in ("--fixtures", "-rp")
        )
    yield from (f"fixture {name} exists" for name in fixtures if f"\n{name} " in found)
    for name in re.findall(r"PASSED test_marker.py::test_(\w+)", ran):
        yield f"the marker takes {name}"


if __name__ == "__main__":
    api, table = (Path(sys.argv[1], name).read_text() for name in ("api.md", "settings.md"))
    facts = {*python_api(api), *commands(), *settings(table), *metrics(), *pytest_plugin(api)}
    print(json.dumps(sorted(facts)))
