"""Named listeners and static voters, as Kafka's settings spell them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tinybroker.config.address import Address
from tinybroker.config.setting import quote

SECURITY_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")


class Endpoint(NamedTuple):
    """A listener's name, in upper case, and an address of it."""

    name: str
    address: Address

    def __str__(self) -> str:
        return f"{self.name}://{self.address}"


def is_wildcard(host: str) -> bool:
    """Whether a host stands for every interface, so that nobody can be told to dial it."""
    return host in ("", "0.0.0.0", "::")


def is_local(host: str) -> bool:
    """Whether a host plainly means the machine that uses it."""
    return is_wildcard(host) or host in ("localhost", "::1") or host.startswith("127.")


def _items(text: str) -> tuple[str, ...]:
    """Kafka passes over an empty item of these lists, such as a last comma leaves."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def read_addresses(text: str) -> tuple[Address, ...]:
    return tuple(map(Address.parse, _items(text)))


def read_endpoints(text: str) -> tuple[Endpoint, ...]:
    endpoints: dict[str, Endpoint] = {}
    for item in _items(text):
        match = re.fullmatch(r"([\w-]+)://((?:\[[\w:.%-]+\]|[\w.%-]*):[^:]*)", item, re.ASCII)
        if match is None:
            raise ValueError(f"{quote(item)} is not NAME://HOST:PORT")
        name = match[1].upper()
        if name in endpoints:
            raise ValueError(f"two listeners are named {name}")
        endpoints[name] = Endpoint(name, Address.parse(match[2]))
    return tuple(endpoints.values())


def read_names(text: str) -> tuple[str, ...]:
    return _items(text.upper())


def read_protocol_map(text: str) -> Mapping[str, str]:
    protocols: dict[str, str] = {}
    for item in read_names(text):
        name, _, protocol = (part.strip() for part in item.partition(":"))
        if protocol not in SECURITY_PROTOCOLS:
            raise ValueError(
                f"{quote(item)} is not NAME:PROTOCOL, with one of {', '.join(SECURITY_PROTOCOLS)}"
            )
        if protocols.setdefault(name, protocol) != protocol:
            raise ValueError(f"{quote(name)} has two protocols")
    return protocols


def read_voters(text: str) -> Mapping[int, Address]:
    voters: dict[int, Address] = {}
    for item in _items(text):
        match = re.fullmatch(r"([0-9]{1,9})@(.+)", item)
        if match is None:
            raise ValueError(f"{quote(item)} is not ID@HOST:PORT")
        if int(match[1]) in voters:
            raise ValueError(f"two voters have the id {match[1]}")
        voters[int(match[1])] = Address.parse(match[2])
    return voters
