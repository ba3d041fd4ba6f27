"""What the chart tells a pod, and the settings that follow from it."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.config.jaas import write_jaas
from tinybroker.config.setting import ConfigError, quote
from tinybroker.container.variables import read_secret

VOTERS = 3
"""The first pods are a static list of voters, so that no pod can found a second cluster."""

PORT, EXTERNAL_PORT, PROBE_PORT = 9092, 9094, 9095


class Pod(NamedTuple):
    """The first five fields come from Kubernetes, and the rest from the chart's `_pod.tpl`."""

    name: str
    ip: str
    host_ip: str
    host_name: str
    revision: str  # of the StatefulSet's template, from which this pod was made

    stateful_set: str
    namespace: str
    cluster_domain: str
    settings: Mapping[str, str]
    grace_s: int
    tls: str = ""  # the folder of a Secret with tls.crt, tls.key and perhaps ca.crt
    client_auth: str = "none"
    users: str = ""  # the folder of a Secret with a password for each name
    admin: str = ""
    external: str = ""  # the type of its own Service, if it has one
    external_host: str = ""
    rack_label: str = ""

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> "Pod":
        try:
            own = {field: environ[f"POD_{field.upper()}"] for field in cls._fields[:5]}
            return cls(**(own | json.loads(environ["TINYBROKER_POD"])))
        except (KeyError, TypeError, ValueError) as error:
            raise ConfigError(
                f"this runs only in a pod of the Helm chart of the image's version ({error!r})"
            ) from None

    @property
    def node_id(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def service(self) -> Address:
        return Address(f"{self.stateful_set}.{self.namespace}.svc.{self.cluster_domain}", PORT)

    def address_of(self, node_id: int) -> Address:
        """It stays the same when the pod is replaced."""
        nodes = f"{self.stateful_set}-nodes.{self.namespace}.svc.{self.cluster_domain}"
        return Address(f"{self.stateful_set}-{node_id}.{nodes}", PORT)

    @property
    def protocol(self) -> str:
        return f"{'SASL_' if self.users else ''}{'SSL' if self.tls else 'PLAINTEXT'}"

    def broker_settings(self, external: Address | None) -> dict[str, str]:
        listeners = {"INTERNAL": (PORT, self.address_of(self.node_id))}
        if external is not None:
            listeners["EXTERNAL"] = EXTERNAL_PORT, external
        short = f"{self.stateful_set}.{self.namespace}"
        hosts = [short, f"{short}.svc", self.service.host, self.settings.get("http.allowed.hosts")]
        settings = {
            **self.settings,
            "node.id": str(self.node_id),
            "controller.quorum.voters": ",".join(
                f"{n}@{self.address_of(n)}" for n in range(VOTERS)
            ),
            "listeners": ",".join(f"{name}://:{port}" for name, (port, _) in listeners.items()),
            "advertised.listeners": ",".join(f"{n}://{at}" for n, (_, at) in listeners.items()),
            "listener.security.protocol.map": ",".join(f"{n}:{self.protocol}" for n in listeners),
            "inter.broker.listener.name": "INTERNAL",
            "http.allowed.hosts": ",".join(filter(None, hosts)),
            **self._stores(),
        }
        if "broker.session.timeout.ms" not in settings:
            # A session then lasts 4.5 s. On a shared host, a pod can be starved for one.
            settings.setdefault("broker.heartbeat.interval.ms", "1000")
        for name in listeners if self.tls else ():
            settings[f"listener.name.{name.lower()}.ssl.client.auth"] = self.client_auth
        if self.users:
            passwords = self._passwords()
            options = {"username": self.admin, "password": passwords[self.admin]}
            options |= {f"user_{name}": password for name, password in passwords.items()}
            settings["sasl.jaas.config"] = write_jaas("PLAIN", options)
            settings["sasl.mechanism.inter.broker.protocol"] = self._mechanism()
            # So that it has on the external listener what the nodes' login has on theirs.
            settings["super.users"] = f"User:{self.admin};{self.settings.get('super.users', '')}"
        return settings

    def client_settings(self) -> dict[str, str]:
        """Those of a client with the nodes' own identity."""
        settings = {"security.protocol": self.protocol, **self._stores()}
        if (name := "ssl.endpoint.identification.algorithm") in self.settings:
            settings[name] = self.settings[name]
        if self.users:
            settings["sasl.mechanism"] = self._mechanism()
            login = {"username": self.admin, "password": self._passwords()[self.admin]}
            settings["sasl.jaas.config"] = write_jaas(self._mechanism(), login)
        return settings

    def _mechanism(self) -> str:
        """Without TLS, PLAIN would show the password."""
        default = "PLAIN" if self.tls else "SCRAM-SHA-512"
        return self.settings.get("sasl.enabled.mechanisms", default).split(",")[0].strip()

    def _stores(self) -> dict[str, str]:
        if not self.tls:
            return {}
        stores = {
            "ssl.keystore.key": read_secret("tls.secretName", f"{self.tls}/tls.key"),
            "ssl.keystore.certificate.chain": read_secret("tls.secretName", f"{self.tls}/tls.crt"),
        }
        if os.path.exists(authority := f"{self.tls}/ca.crt"):
            stores["ssl.truststore.location"] = authority
        return stores

    def _passwords(self) -> dict[str, str]:
        names = sorted(name for name in os.listdir(self.users) if not name.startswith(".."))
        if self.admin not in names:
            raise ConfigError(f"users.admin: the Secret has no key {quote(self.admin)}")
        passwords = {n: read_secret("users.secretName", f"{self.users}/{n}") for n in names}
        if empty := [name for name in names if not passwords[name]]:
            raise ConfigError(f"users.secretName: the password of {quote(empty[0])} is empty")
        return passwords
