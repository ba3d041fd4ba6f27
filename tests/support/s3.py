"""SeaweedFS as an S3 server on loopback, and the settings by which Spark reaches only it."""

import json
import os
import uuid

from pyarrow.fs import S3FileSystem

from tests.support.processes import Process, free_ports
from tests.support.toolchains import require
from tinybroker.spark.jars import Package, fetched_jars

_KEY, _SECRET, _REGION = "tester", "not-a-secret", "us-east-1"


class S3Server(Process):
    """`files` is pyarrow's file system, whose paths are URLs without `s3a://`."""

    def __init__(self, directory):
        require("weed")
        identity = {
            "name": _KEY,
            "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        command = ["weed", "server", "-s3", "-s3.config=s3.json", f"-dir={directory}"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
        command += ["-s3.port.iceberg=0", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=200", "-volume.minFreeSpace=0"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        super().__init__(command, directory / "weed.log", cwd=directory)
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # also for the JVMs that tests start
        self.files = S3FileSystem(
            access_key=_KEY,
            secret_key=_SECRET,
            region=_REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        try:
            self.wait_for(self._takes_writes, "the S3 server", 180)
        except BaseException:
            self.kill()
            raise

    def _takes_writes(self):
        try:
            self.files.create_dir("bucket")
            self.put("s3a://bucket/ready", b"yes")
        except OSError:
            return False
        return True

    def new_url(self):
        """A prefix with nothing below it."""
        return f"s3a://bucket/{uuid.uuid4().hex}"

    def put(self, url, content):
        with self.files.open_output_stream(url.removeprefix("s3a://"), compression=None) as file:
            file.write(content)

    def conf(self):
        """The jars go on the class paths, so that Spark does not copy them to each executor."""
        jars = os.pathsep.join(map(str, fetched_jars([Package.S3])))
        hadoop = {
            "endpoint": self.endpoint,
            "endpoint.region": _REGION,
            "path.style.access": "true",
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "access.key": _KEY,
            "secret.key": _SECRET,
        }
        return {
            "spark.driver.extraClassPath": jars,
            "spark.executor.extraClassPath": jars,
            **{f"spark.hadoop.fs.s3a.{name}": value for name, value in hadoop.items()},
        }

    def options(self):
        """For a command."""
        return [f"--conf={name}={value}" for name, value in self.conf().items()]
