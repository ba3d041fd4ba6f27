"""The image's stand-ins for Kafka's scripts print what the real ones print, but for spacing."""

import pytest

from tests.compat.tools.runner import Tools
from tests.support.image_programs import Scripts
from tests.support.security import ACLS_ON
from tests.support.server import Server

pytestmark = pytest.mark.slow

INPUT = "h:1,i:2\tk\tone\nNIL\tNIL\tNIL\nh:NIL\tk\tthree\n"
PARSE = " ".join(
    f"--reader-property {each}"
    for each in ("parse.key=true", "parse.headers=true", "null.marker=NIL")
)
PRINT = " ".join(
    f"--formatter-property print.{part}=true" for part in ("key", "headers", "offset", "partition")
)
GROUP = "consumer-groups --group NAME"
TOPIC = "configs --entity-type topics --entity-name NAME"
PAIR = "configs --entity-type clients --entity-default --entity-type users --entity-name NAME"
SCRIPTS = {
    "records": f"""
        topics --create --topic NAME --partitions 1
        console-producer --topic NAME {PARSE}
        console-consumer --topic NAME --from-beginning --max-messages 3 {PRINT}
        console-consumer --topic NAME --partition 0 --offset 2 --max-messages 1
        console-consumer --topic NAME --group NAME --from-beginning --max-messages 2
        {GROUP} --describe
        {GROUP} --describe --state
        {GROUP} --reset-offsets --topic NAME:0 --shift-by -1 --execute
        {GROUP} --reset-offsets --all-topics --to-latest --dry-run --export
        {GROUP} --describe
        {GROUP} --delete-offsets --topic NAME
        {GROUP} --delete
    """,
    "settings": f"""
        topics --create --topic NAME
        {TOPIC} --alter --add-config retention.ms=5,cleanup.policy=[compact,delete]
        {TOPIC} --describe
        {TOPIC} --alter --delete-config retention.ms,cleanup.policy
        {TOPIC} --describe
        configs --broker 1 --alter --add-config log.retention.ms=70000
        configs --broker 1 --describe
        configs --broker 1 --alter --delete-config log.retention.ms
        configs --broker-defaults --alter --add-config log.retention.ms=80000
        configs --broker-defaults --describe
        configs --broker-defaults --alter --delete-config log.retention.ms
        configs --group NAME --alter --add-config consumer.session.timeout.ms=50000
        configs --group NAME --describe
    """,
    "users": f"""
        configs --user NAME --alter --add-config SCRAM-SHA-256=[iterations=8192,password=a]
        configs --user NAME --alter --add-config producer_byte_rate=1024
        configs --user NAME --describe
        configs --user NAME --alter --delete-config SCRAM-SHA-256
        configs --user NAME --alter --delete-config producer_byte_rate
        {PAIR} --alter --add-config consumer_byte_rate=2048
        {PAIR} --describe
        {PAIR} --alter --delete-config consumer_byte_rate
        configs --entity-type users --describe
    """,
    "acls": """
        acls --add --allow-principal User:a --producer --topic NAME --transactional-id NAME
        acls --add --allow-principal User:b --consumer --topic NAME --group NAME
        acls --add --deny-principal User:c --deny-host 10.0.0.1 --operation Read --topic NAME-
        acls --add --allow-principal User:d --topic NAME --resource-pattern-type prefixed
        acls --list --topic NAME- --resource-pattern-type match
        acls --remove --force --allow-principal User:a --operation Write --topic NAME
        acls --list --topic NAME
        acls --remove --force --topic NAME --resource-pattern-type any
        acls --list --topic NAME --group NAME --resource-pattern-type any
    """,
}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    settings = {**ACLS_ON, "super.users": "User:ANONYMOUS", "node.id": 1}
    server = Server(tmp_path_factory.mktemp("node"), settings=settings)
    with server, Tools(server.bootstrap_servers) as tools:
        yield tools


def transcript(run, script, name):
    """Lines are sorted, since Kafka's tools print sets."""
    printed = []
    for line in script.strip().splitlines():
        output = run(line.replace("NAME", name), stdin=INPUT).replace(name, "NAME")
        rows = (" ".join(row.split()) for row in output.splitlines())
        printed.append((line.strip(), sorted(filter(None, rows))))
    return printed


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_script_prints_the_same(real, capfd, kind):
    ours = transcript(Scripts(real.bootstrap_servers, capfd), SCRIPTS[kind], f"ours-{kind}")
    theirs = transcript(real, SCRIPTS[kind], f"real-{kind}")
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []
