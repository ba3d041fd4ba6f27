"""The routes of the control port, found in the public methods and properties of the classes."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from tinybroker.client.client import Log
from tinybroker.client.reader import Record
from tinybroker.local.faults import Fault
from tinybroker.testing import rows
from tinybroker.testing.cluster import Cluster
from tinybroker.testing.node import Node
from tinybroker.testing.remote.shapes import NULL, RECORD, Schema, schema_of

PREFIXES: dict[type, str] = {Cluster: "", Log: "/log", Node: "/nodes/{id}", Fault: "/faults/{id}"}
OFFSETS = dict[tuple[str, int], int]  # in JSON, whose keys are text, a list of objects

# The command starts and closes the cluster, and the methods of a log have routes of their own.
# The console is at this very port.
_NOT_ROUTES = ("start", "close", "aio", "log", "console_url")
_PYTHON_ONLY_ARGUMENTS = ("query",)  # a Spark object, whose annotation cannot say so


class Argument(NamedTuple):
    """`default` is `inspect.Parameter.empty` if it is required."""

    schema: Schema
    default: object
    positional: bool  # it is required, and Python takes it without its name

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


class RemoteMethod(NamedTuple):
    """A method or a property of `owner`. Without a `name`, it stands for the object itself."""

    owner: type
    name: str
    description: str
    arguments: dict[str, Argument]
    python_only: tuple[str, ...]  # the arguments that JSON cannot hold
    returns: Any


@cache
def remote_methods() -> dict[str, RemoteMethod]:
    """By path, in which `{id}` is that of a node or a fault."""
    found = {}
    for owner, prefix in PREFIXES.items():
        if "{id}" in prefix:
            description = f"The {owner.__name__.lower()} as it is now."
            found[prefix] = RemoteMethod(owner, "", description, {}, (), owner)
        for name, member in vars(owner).items():
            offered = _is_offered(name)
            if offered and inspect.isfunction(member):
                found[f"{prefix}/{name}"] = _remote(owner, name, member)
            elif offered and isinstance(member, property) and member.fget and owner is Cluster:
                found[f"/{name}"] = _remote(owner, name, member.fget)
    return found


@cache
def properties(owner: type) -> list[tuple[str, Any]]:
    """The name and the type of each field that a node or a fault has in JSON."""
    return [
        (name, annotations(member.fget)["return"])
        for name, member in vars(owner).items()
        if isinstance(member, property) and member.fget and _is_offered(name)
    ]


def annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """`Cluster` imports the types of `send` only for type checkers."""
    return get_type_hints(function, localns=vars(rows))


def _is_offered(name: str) -> bool:
    return not name.startswith("_") and name not in _NOT_ROUTES


def _remote(owner: type, name: str, function: Callable[..., Any]) -> RemoteMethod:
    arguments, python_only = {}, []
    for each in [Cluster.log, function] if owner is Log else [function]:
        hints = annotations(each)
        for key, parameter in list(inspect.signature(each).parameters.items())[1:]:
            schema = schema_of(hints[key], {Node: {"type": "integer"}, Record: RECORD})
            if schema is None or schema == NULL or key in _PYTHON_ONLY_ARGUMENTS:
                python_only.append(key)
            else:
                named = parameter.kind is parameter.KEYWORD_ONLY
                positional = parameter.default is parameter.empty and not named
                arguments[key] = Argument(schema, parameter.default, positional)
    description = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
    return RemoteMethod(owner, name, description, arguments, tuple(python_only), hints["return"])
