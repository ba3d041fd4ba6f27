"""Key stores as `keytool` makes them, once for each run of the tests."""

import functools
import shutil
import tempfile
from pathlib import Path

from tests.support.processes import run
from tests.support.toolchains import require

STORE_PASSWORD, KEY_PASSWORD = "store-secret", "key-s\u00e9cret"

_QUICK = ("-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC")
_NAMES = "SAN=dns:localhost,dns:kafka,ip:127.0.0.1"


def copy_stores(target):
    """Fill a folder that any user may read.

    `node.jks` and `node.p12` have the key of CN=node and its chain up to CN=ca, which `trust.jks`,
    `trust.p12` and `ca.pem` hold. Only the key in `node.jks` has a password of its own.
    """
    shutil.copytree(_made().name, target, dirs_exist_ok=True)
    Path(target).chmod(0o755)
    for file in Path(target).iterdir():
        file.chmod(0o755 if file.is_dir() else 0o644)
    return Path(target)


@functools.cache
def _made():
    require("keytool")
    folder = tempfile.TemporaryDirectory()

    def keytool(line, store, kind):
        place = ["-keystore", store, "-storetype", kind, "-storepass", STORE_PASSWORD]
        command = ["keytool", *_QUICK, "-noprompt", *line.split(), *place]
        run(command, cwd=folder.name, env={"LC_ALL": "C.UTF-8"})

    pair = "-genkeypair -keyalg EC -validity 2"
    keytool(f"{pair} -alias ca -dname CN=ca -ext bc:c", "node.p12", "PKCS12")
    keytool(f"{pair} -alias node -dname CN=node -ext {_NAMES} -signer ca", "node.p12", "PKCS12")
    keytool("-exportcert -rfc -alias ca -file ca.pem", "node.p12", "PKCS12")
    keytool("-delete -alias ca", "node.p12", "PKCS12")
    source = f"-srckeystore node.p12 -srcstorepass {STORE_PASSWORD} -srcalias node"
    keytool(f"-importkeystore {source} -destkeypass {KEY_PASSWORD}", "node.jks", "JKS")
    for store, kind in (("trust.jks", "JKS"), ("trust.p12", "PKCS12")):
        keytool("-importcert -alias ca -file ca.pem", store, kind)
    return folder
