"""As much of `curl` and `wget` as health checks and init containers ask of a schema registry."""

import base64
import contextlib
import http.client
import os
import ssl
import sys
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import click

from tinybroker.errors import TimedOutError

_FAILED, _UNREACHABLE = 22, 7  # curl's exit statuses
_WGET_FAILED, _WGET_UNREACHABLE = 8, 4
_TROUBLES = (OSError, UnicodeError, ValueError, http.client.HTTPException)
_SECONDS = click.FloatRange(0, 86_400, min_open=True)
_MAX_BYTES = 64 << 20


def _fetch(
    url: str,
    method: str = "GET",
    *,
    timeout: float,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> tuple[http.client.HTTPResponse, bytes]:
    """No proxy is used, and no redirect followed."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("only http and https URLs are served")
    connection = (
        http.client.HTTPSConnection(parts.hostname, parts.port, timeout=timeout, context=tls)
        if parts.scheme == "https"
        else http.client.HTTPConnection(parts.hostname, parts.port, timeout=timeout)
    )
    target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), "/?&=%:,+@*")
    with contextlib.closing(connection):
        connection.request(method, target, body, dict(headers or {}))
        response = connection.getresponse()
        content = response.read(_MAX_BYTES)
        if response.read(1):
            raise ValueError(f"the answer is over {_MAX_BYTES >> 20} MiB")
        return response, content


@click.command()
@click.option("-f", "--fail", is_flag=True)
@click.option("-s", "--silent", is_flag=True)
@click.option("-S", "--show-error", is_flag=True)
@click.option("-I", "--head", is_flag=True)
@click.option("-i", "--include", is_flag=True)
@click.option("-k", "--insecure", is_flag=True)
@click.option("-L", "--location", "-v", "--verbose", is_flag=True, expose_value=False, hidden=True)
@click.option("-o", "--output", type=click.File("wb"), default="-")
@click.option("-w", "--write-out", default="", help="Text with %{http_code}.")
@click.option("-X", "--request")
@click.option("-H", "--header", multiple=True)
@click.option("-d", "--data", "--data-binary", metavar="TEXT|@FILE")
@click.option("-u", "--user", metavar="NAME:PASSWORD")
@click.option("-m", "--max-time", "--connect-timeout", "timeout", type=_SECONDS, default=60.0)
@click.option("--cacert")
@click.option("--cert")
@click.option("--key")
@click.argument("url")
def curl(url: str, **options: Any) -> None:
    """Make one HTTP request. This is not the real curl."""
    pairs = (each.partition(":") for each in options["header"])
    headers = {name.strip(): value.strip() for name, _, value in pairs}
    if options["user"]:
        token = base64.b64encode(os.fsencode(options["user"])).decode()
        headers["Authorization"] = f"Basic {token}"
    status, code, problem = 0, 0, ""
    try:
        body = _body(options["data"])
        method = options["request"] or ("HEAD" if options["head"] else "POST" if body else "GET")
        tls = _tls(options) if url.startswith("https:") else None
        response, content = _fetch(
            url, method, timeout=options["timeout"], body=body, headers=headers, tls=tls
        )
        code = response.status
    except _TROUBLES as error:
        status, problem = _UNREACHABLE, str(error)
    else:
        if options["fail"] and code >= http.client.BAD_REQUEST:
            status, problem = _FAILED, f"The requested URL returned error: {code}"
        else:
            lines = [f"HTTP/1.1 {code} {response.reason}", *map(": ".join, response.getheaders())]
            head = "\r\n".join([*lines, "", ""]) if options["head"] or options["include"] else ""
            options["output"].write(head.encode("latin-1") + content)
            options["output"].flush()
    summary = options["write_out"].replace("%{http_code}", f"{code:03}").replace("\\n", "\n")
    click.echo(summary, nl=False)
    if problem and (options["show_error"] or not options["silent"]):
        click.echo(f"curl: ({status}) {problem}", err=True)
    sys.exit(status)


def _body(data: str | None) -> bytes | None:
    if data is None or not data.startswith("@"):
        return None if data is None else os.fsencode(data)
    with click.open_file(data[1:], "rb") as file:
        return bytes(file.read())


def _tls(options: dict[str, Any]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=options["cacert"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which keytool's certificates do not meet
    if options["insecure"]:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if options["cert"]:
        context.load_cert_chain(options["cert"], options["key"])
    return context


@click.command()
@click.option("--spider", is_flag=True)
@click.option("-q", "--quiet", is_flag=True)
@click.option("--no-verbose", "-nv", is_flag=True, expose_value=False)
@click.option("-t", "--tries", expose_value=False, help="It tries once.")
@click.option("-T", "--timeout", type=_SECONDS, default=60.0)
@click.option("-O", "--output-document", "output", type=click.File("wb"))
@click.argument("url")
def wget(url: str, spider: bool, quiet: bool, timeout: float, output: Any) -> None:
    """Check a URL with --spider, or save it with -O. This is not the real wget."""
    if not spider and output is None:
        raise click.UsageError("Give --spider or -O.")
    try:
        response, content = _fetch(url, timeout=timeout)
        failed = response.status >= http.client.BAD_REQUEST
        status, problem = _WGET_FAILED * failed, f"ERROR {response.status}" * failed
    except _TROUBLES as error:
        status, problem = _WGET_UNREACHABLE, str(error)
    if not status and not spider:
        output.write(content)
    if problem and not quiet:
        click.echo(f"wget: {problem}", err=True)
    sys.exit(status)


def wait_for_registry(url: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            response, _ = _fetch(f"{url}/config", timeout=timeout)
            if response.status == http.client.OK:
                return
            problem = f"HTTP status {response.status}"
        except _TROUBLES as error:
            problem = str(error)
        if time.monotonic() >= deadline:
            raise TimedOutError(f"{url} was not ready within {timeout:g} s: {problem}")
        time.sleep(0.25)
