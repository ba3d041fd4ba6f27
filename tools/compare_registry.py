"""Ask Apicurio's registry and ours about the table of schema pairs, and print where they differ.

`python -m tools.compare_registry` needs Java, and Maven to fetch Apicurio.
"""

import json
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.processes import Process, free_ports, run
from tests.support.programs import QUICK_JVM_FLAGS
from tests.support.registry import Rest
from tests.support.schema_pairs import PAIRS
from tinybroker import Cluster

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
_DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
_CONTENT_TYPE = {"Content-Type": "application/vnd.schemaregistry.v1+json"}


def start_apicurio(directory, port):
    fetch = ["mvn", "--batch-mode", "--quiet", "dependency:copy", f"-Dartifact={APICURIO}"]
    run([*fetch, f"-DoutputDirectory={directory}"], cwd=directory, timeout=900)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
        archive.extractall(directory, filter="data")
    listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    command = ["java", *QUICK_JVM_FLAGS, *listen, "-jar", next(directory.glob("*-runner.jar"))]
    return Process(command, directory / "log", cwd=directory)


def verdict(rest, prefix, subject, pair, level):
    """What becomes of the new schema, in a subject that holds the old one."""

    def register(text):
        if pair.schema_type == "JSON":  # Apicurio guesses the type from the text
            text = json.dumps(_DRAFT_7 | json.loads(text))
        body = {"schemaType": pair.schema_type, "schema": text}
        return rest.reply("POST", f"{prefix}/subjects/{subject}/versions", body, **_CONTENT_TYPE)

    if (status := register(pair.old).status) == 200:
        rest("PUT", f"{prefix}/config/{subject}", {"compatibility": level}, **_CONTENT_TYPE)
        status = register(pair.new).status
    return {200: "accepts", 409: "refuses"}.get(status, f"fails with {status}")


def main():
    (port,) = free_ports(1)
    asked, agreed = Counter(), Counter()
    with (
        tempfile.TemporaryDirectory() as directory,
        start_apicurio(Path(directory), port) as peer,
        Cluster() as cluster,
    ):
        peer.wait_for(lambda: "Listening on" in peer.log, "Apicurio to start", 300)
        ours, theirs = Rest(cluster.schema_registry_url), Rest(f"http://127.0.0.1:{port}")
        for number, pair in enumerate(PAIRS):
            for level, reason in (("BACKWARD", pair.backward), ("FORWARD", pair.forward)):
                subject = f"{level}-{number}"
                our = verdict(ours, "", subject, pair, level)
                their = verdict(theirs, "/apis/ccompat/v6", subject, pair, level)
                assert our == ("refuses" if reason else "accepts"), (pair, level, our)
                asked[pair.schema_type] += 1
                agreed[pair.schema_type] += our == their
                if our != their:
                    print(f"{pair.schema_type}, {pair.name}, {level}: ours {our}, Apicurio {their}")
    for schema_type, count in asked.items():
        print(f"{schema_type}: {agreed[schema_type]} of {count} verdicts agree")


if __name__ == "__main__":
    main()
