"""The checks that keep a web page from using a browser's reach to this port."""

import ipaddress
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from tinybroker.config.setting import quote
from tinybroker.server.http.messages import HttpRequest

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)(?:%[^\]]+)?\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def why_foreign(
    request: HttpRequest, advertised: Iterable[str], allowed: Iterable[str]
) -> str | None:
    """Why the request may have come from another site's page, if it may."""
    host, origin = request.headers.get("host"), request.headers.get("origin")
    if host and not is_our_host(host, advertised, allowed):
        return f"The host {quote(host)} is not this node's. If it is, add it to http.allowed.hosts"
    if origin is None or request.method in ("GET", "HEAD") or is_same_origin(origin, host or ""):
        return None
    return f"A page from {quote(origin)} may not send {request.method} to this node"


def is_our_host(header: str, advertised: Iterable[str], allowed: Iterable[str]) -> bool:
    """Whoever owns a domain can point it at this machine, and a page of it could then read us.

    Nobody owns an address or a name of one label. `allowed` are patterns, with `*` for anything.
    """
    if not (match := _HOST.fullmatch(header.lower())):
        return False
    name = (match[1] or match[2]).removesuffix(".")
    return (
        "." not in name
        or _is_address(name)
        or any(name == each.lower().removesuffix(".") for each in advertised)
        or any(fnmatchcase(name, each.lower()) for each in allowed)
    )


def is_same_origin(origin: str, host: str) -> bool:
    """Whether a page came from this very host and port. A proxy may have changed the scheme."""
    scheme, _, authority = origin.lower().partition("://")
    port = _DEFAULT_PORTS.get(scheme)
    return port is not None and authority.removesuffix(port) == host.lower().removesuffix(port)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
