"""What Helm makes of values, before it asks a cluster."""

import json
import re

import pytest

from tests.docs.pages import blocks
from tests.kubernetes.releases import CHART
from tests.support.processes import run


def render(*flags, values=None, name="t", check=True):
    command = ["helm", "template", name, CHART, "-f-", *flags]
    return run(command, stdin=json.dumps(values or {}), check=check)


def told_to_the_pod(rendered):
    quoted = re.search(r"name: TINYBROKER_POD\n +value: (.*)", rendered.stdout)[1]
    return json.loads(json.loads(quoted))


def test_the_chart_passes_helms_lint():
    assert "0 chart(s) failed" in run(["helm", "lint", "--strict", CHART]).stdout


def test_the_values_in_the_manual_are_taken():
    (block,) = [each for each in blocks("yaml") if each.page == "kubernetes.md"]
    assert "kind: Job" in run(["helm", "template", "t", CHART, "-f-"], stdin=block.text).stdout


def test_the_image_is_named_by_its_values():
    assert set(re.findall(r"image: (.*)", render().stdout)) == {'"tinybroker:latest"'}
    rendered = render("--set=image.repository=a.example:5000/b,image.tag=7,image.pullPolicy=Never")
    assert 'image: "a.example:5000/b:7"\n          imagePullPolicy: Never' in rendered.stdout


def test_a_tag_of_digits_stays_as_it_was_typed():
    assert 'image: "tinybroker:20261231"' in render(values={"image": {"tag": 20261231}}).stdout


@pytest.mark.parametrize(
    "name", ["podLabels", "podAnnotations", "settings", "topics", "rackLabel", "external.host"]
)
def test_a_value_whose_default_is_empty_may_be_left_empty(name):
    assert render(f"--set={name}=null").stdout == render().stdout


def test_a_setting_reaches_the_pod_as_text_however_it_was_typed():
    given = {
        "log.retention.ms": 604_800_000,
        "log.roll.ms": "86400000",
        "log.flush.interval.ms": 2**63 - 1,
        "log.cleaner.min.cleanable.ratio": 0.25,
        "log.cleanup.policy": ["compact", "delete"],
        "super.users": ["User:a", "User:CN=b,O=c"],
        "auto.create.topics.enable": False,
        "num.io.threads": 8,
        "delete.topic.enable": None,
    }
    rendered = render("--set=settings.num.partitions=3", values={"settings": given})
    assert told_to_the_pod(rendered)["settings"] == {
        "log.retention.ms": "604800000",
        "log.roll.ms": "86400000",
        "log.flush.interval.ms": "9223372036854775807",
        "log.cleaner.min.cleanable.ratio": "0.25",
        "log.cleanup.policy": "compact,delete",
        "super.users": "User:a;User:CN=b,O=c",
        "auto.create.topics.enable": "false",
        "num.io.threads": "8",
        "num.partitions": "3",
    }


@pytest.mark.parametrize(
    ("how", "hosts", "zones"),
    [
        ("preferred", ["preferredDuring"], ["ScheduleAnyway"]),
        ("required", ["requiredDuring"], ["DoNotSchedule"]),
        ("off", [], []),
    ],
)
def test_pods_are_spread_over_hosts_and_zones(how, hosts, zones):
    rendered = render(f"--set=spread.hosts={how},spread.zones={how}").stdout
    assert re.findall(r"(\w+During)Scheduling", rendered) == hosts
    assert re.findall(r"whenUnsatisfiable: (\w+)", rendered) == zones


def test_each_pod_that_may_come_has_a_load_balancer():
    external = {"enabled": True, "type": "LoadBalancer", "annotations": {"dns": "k-{id}.example"}}
    rendered = render(values={"external": external | {"maxReplicas": 3}}).stdout
    assert rendered.count("type: LoadBalancer") == 4
    assert re.findall(r"dns: k-(\w+)", rendered) == ["bootstrap", "0", "1", "2"]


def test_the_pod_monitor_finds_the_nodes_and_their_port():
    def rendered(template):
        only = f"--show-only=templates/{template}.yaml"
        return render(only, values={"metrics": metrics}).stdout

    def selector(text):
        return re.search(r"matchLabels:\n((?: {6}\S.*\n)+)", text)[1]

    metrics = {"enabled": True, "podMonitor": {"enabled": True, "labels": {"release": "p"}}}
    monitor, nodes = rendered("pod-monitor"), rendered("statefulset")
    assert "managed-by: Helm\n    release: p\nspec:" in monitor
    assert selector(monitor) == selector(nodes)
    (port,) = re.findall(r"- port: (\w+)", monitor)
    assert f"{{name: {port}, containerPort: 9404}}" in nodes


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=5", "replicas"),
        ("replicaCount=-1", "replicaCount"),
        ("replicaCount=2", "replicaCount"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        ("image.repository=a.example/b:7", "repository"),
        ("terminationGracePeriodSeconds=null", "terminationGracePeriodSeconds"),
        ("tls=null", "'tls'"),
        ("users.admin=null", "admin"),
        ("persistence.size=ten", "size"),
        ("resources.requests.memory=1GB", "memory"),
        ("settings.num.partition=3", "settings.num.partition: a broker has no such setting"),
        ("settings.retention.ms=1", "settings.retention.ms"),
        ("settings.num.partitions=0", "settings.num.partitions: expected a whole number from 1"),
        ("settings.num.partitions=many", "settings.num.partitions"),
        ("settings.num.partitions=20001", "settings.num.partitions is more"),
        ("settings.log.retention.ms=99999999999999999999", "settings.log.retention.ms"),
        ("settings.compression.type=zip", "settings.compression.type: expected one of"),
        ("settings.delete.topic.enable=no", "settings.delete.topic.enable"),
        ("settings.node.id=7", "settings.node.id cannot be set"),
        ("settings.ssl.key.password=x", "settings.ssl.key.password cannot be set: use tls"),
        ("settings.broker.session.timeout.ms=100", "broker.session.timeout.ms"),
        ("settings.default.replication.factor=4", "settings.default.replication.factor"),
        (
            "settings.authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "users.secretName",
        ),
        ("topics[0].name=a b", "name"),
        ("topics[0].name=__consumer_offsets", "topics[0].name"),
        ("topics[0].name=a.b,topics[1].name=a_b", "topics[1].name"),
        ("topics[0].name=a,topics[0].replicationFactor=4", "topics[0].replicationFactor"),
        ("topics[0].name=a,topics[0].partitions=20001", "max.partitions"),
        ("topics[0].name=a,topics[0].config.retention=1", "topics[0].config.retention"),
        ("topics[0].name=a,topics[0].config.cleanup.policy=x", "topics[0].config.cleanup.policy"),
        ("tls.clientAuth=required", "tls.secretName"),
        ("external.enabled=true,replicaCount=7", "external.maxReplicas"),
        ("external.enabled=true,external.type=LoadBalancer,external.host=a", "external.host"),
        ("metrics.podMonitor.enabled=true", "metrics.enabled"),
        (r"podLabels.app\.kubernetes\.io/name=x", "podLabels"),
    ],
)
def test_a_value_that_cannot_work_is_refused_by_name(setting, named):
    refusal = render(f"--set={setting}", check=False)
    assert refusal.returncode != 0
    assert named in refusal.stderr


def test_a_release_whose_name_no_service_can_have_is_refused():
    assert "the release's name" in render(name="a.b", check=False).stderr
