"""`tinybroker fault`: each route of the control port, as a command."""

import http.client
import json
import os
import re
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from tinybroker.cli.options import DEFAULT_DATA_DIR, json_option
from tinybroker.cli.output import print_json, print_table
from tinybroker.errors import ArgumentError, TinybrokerError
from tinybroker.local.faults import Fault
from tinybroker.local.terminal import split_pair
from tinybroker.testing.node import Node
from tinybroker.testing.remote import URL_FILE, URL_VARIABLE, shapes
from tinybroker.testing.remote.methods import Argument, RemoteMethod, remote_methods

_CONNECT_SECONDS = 10


@click.group("fault")
def command() -> None:
    """Inject faults into the cluster of `run` or `serve --nodes`, and look at it.

    Each command is a method of Python's `Cluster`, or of one of its nodes.
    """


class _JsonOrText(click.ParamType[Any]):
    """A word is read as JSON if the argument takes that, and otherwise as text."""

    name = "value"

    def __init__(self, schema: shapes.Schema) -> None:
        self._schema = schema

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        choices = shapes.choices(self._schema)
        if shapes.PATH in choices:
            return os.path.abspath(value)  # the cluster may run in another directory
        try:
            parsed = shapes.parse_json(value)
            if not isinstance(parsed, str):
                shapes.read("it", parsed, self._schema)
                return json.loads(value)
        except ArgumentError:
            pass
        if "=" in value and any(each.get("type") == "object" for each in choices):
            return dict([split_pair(value)])
        try:
            shapes.read("it", value, self._schema)
        except ArgumentError as error:
            self.fail(str(error), param, ctx)
        return value


def _parameter(name: str, argument: Argument) -> click.Parameter:
    kind = _JsonOrText(argument.schema)
    if argument.positional:
        return click.Argument([name], type=kind)
    shown = "" if argument.required or not argument.default else f"  [default: {argument.default}]"
    return click.Option(
        [f"--{name.replace('_', '-')}"],
        type=kind,
        multiple=True,
        required=argument.required,
        help=f"{shapes.describe(argument.schema)}{shown}",
    )


def _subcommand(name: str, path: str, method: RemoteMethod) -> click.Command:
    parameters: list[click.Parameter] = []
    if "{id}" in path:
        owner = method.owner.__name__.upper()
        parameters.append(click.Argument(["id"], type=click.IntRange(0), metavar=owner))
    parameters += [_parameter(key, each) for key, each in method.arguments.items()]
    parameters += [
        click.Option(["--url"], envvar=URL_VARIABLE, show_envvar=True, help="The control URL."),
        click.Option(
            ["--data-dir"],
            metavar="DIR",
            help=f"That of `serve --nodes`, in place of the URL.  [default: {DEFAULT_DATA_DIR}]",
        ),
    ]
    callback = partial(_call, path, method)
    return json_option(click.Command(name, None, callback, parameters, help=method.description))


def _call(
    path: str,
    method: RemoteMethod,
    /,
    url: str | None,
    data_dir: str | None,
    as_json: bool,
    **words: Any,
) -> None:
    path = path.format(id=words.pop("id", None))
    arguments = {
        key: given if method.arguments[key].positional else _joined(given)
        for key, given in words.items()
        if given != ()
    }
    result = _post(url if url and not data_dir else _stored_url(data_dir), path, arguments)
    if as_json:
        print_json(result)
    elif method.returns in (Node, Fault) and method.name not in ("", "node"):
        click.echo(result["id"])  # for another command: kill $(tinybroker fault leader orders)
    elif method.returns == list[Node]:
        print_table(list(result[0]), (list(each.values()) for each in result))
    elif isinstance(result, str):
        click.echo(result)
    elif result is not None:
        print_json(result)


def _joined(values: tuple[Any, ...]) -> Any:
    """The values of a repeated option: settings add up, and of others the last counts."""
    if all(isinstance(each, dict) for each in values):
        return {key: value for each in values for key, value in each.items()}
    return values[-1]


def _stored_url(data_dir: str | None) -> str:
    path = Path(data_dir or DEFAULT_DATA_DIR, URL_FILE)
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        raise ArgumentError(
            f"cannot read {str(path)!r}: {error.strerror}. Give --url or ${URL_VARIABLE}, "
            "or the --data-dir of a running `serve --nodes`"
        ) from None


def _post(url: str, path: str, arguments: dict[str, Any]) -> Any:
    """Messages name the address alone, since the rest of the URL is secret."""
    if not re.fullmatch(r"http://[\w.:-]+/\w+/?", url := url.strip(), re.ASCII):
        raise ArgumentError("the control URL must be of the form http://HOST:PORT/SECRET")
    parts = urlsplit(url)
    try:
        with closing(http.client.HTTPConnection(parts.netloc, timeout=_CONNECT_SECONDS)) as link:
            link.connect()
            link.sock.settimeout(None)  # each call has a limit of its own
            headers = {"Content-Type": "application/json"}
            link.request("POST", parts.path.rstrip("/") + path, json.dumps(arguments), headers)
            response = link.getresponse()
            answer = json.load(response)
            if response.status != http.HTTPStatus.OK:
                raise TinybrokerError(answer["message"])
    except (OSError, OverflowError, http.client.HTTPException, ValueError, LookupError) as error:
        cause = getattr(error, "strerror", None) or "it did not answer as a control port does"
        raise TinybrokerError(f"cannot reach the controls at {parts.netloc}: {cause}") from None
    return answer


for _path, _method in remote_methods().items():
    if _method.name or _method.owner is Fault:
        _name = re.sub(r"^/\w+/\{id}", "", _path).strip("/") or "show"
        command.add_command(_subcommand(re.sub("[_/]", "-", _name), _path, _method))
