"""Answering one request to the control port, by calling the method that it names."""

import difflib
import re
import threading
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from tinybroker.client.client import Log
from tinybroker.client.envelopes import to_envelope
from tinybroker.client.reader import Record
from tinybroker.errors import ArgumentError, CrashError, TinybrokerError
from tinybroker.local.faults import Fault
from tinybroker.schemas.values import as_json_data
from tinybroker.server.http.messages import HttpRequest, HttpResponse
from tinybroker.testing.aio import AsyncTwin, twin
from tinybroker.testing.cluster import Cluster
from tinybroker.testing.node import Node
from tinybroker.testing.remote import shapes
from tinybroker.testing.remote.answers import failure, json_answer, refusal
from tinybroker.testing.remote.methods import OFFSETS, RemoteMethod, properties, remote_methods
from tinybroker.testing.remote.openapi import openapi_document

_DOCUMENT_PATH = "/openapi.json"
_ID = re.compile(r"(?<=s/)[^/]+")  # what follows /nodes/ or /faults/
_MAX_CALLS = 128  # more than the connections, since a call may outlast its client for a moment
_MAX_FAULTS = 10_000


class Controls:
    """The methods of one cluster, by request. Each call blocks the thread that it is made on."""

    def __init__(self, cluster: Cluster, url: str, crash_is_fatal: bool) -> None:
        self._cluster = cluster
        self._url = url
        self._crash_is_fatal = crash_is_fatal
        self._places = threading.Semaphore(_MAX_CALLS)
        self._faults: dict[str, Fault] = {}  # the latest that were made here, by id
        self._faults_lock = threading.Lock()

    def answer(self, request: HttpRequest) -> HttpResponse:
        """The request's path is without the secret."""
        if not self._places.acquire(blocking=False):
            return refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"{_MAX_CALLS} calls are in progress")
        try:
            return self._route(request)
        except TinybrokerError as error:
            if isinstance(error, CrashError) and self._crash_is_fatal:
                self._cluster._supervisor.history.unreported_crashes.append(str(error))
            return failure(error)
        finally:
            self._places.release()

    def _route(self, request: HttpRequest) -> HttpResponse:
        path = request.path
        if path == _DOCUMENT_PATH:
            return json_answer(openapi_document(self._url))
        method = remote_methods().get(_ID.sub("{id}", path, 1))
        if method is None:
            close = difflib.get_close_matches(path[:100], remote_methods(), 1)
            hint = f"Did you mean {close[0]}? " if close else ""
            message = f"there is no control {path[:100]}. {hint}{_DOCUMENT_PATH} lists them"
            return refusal(HTTPStatus.NOT_FOUND, message)
        if request.method != "POST":
            answer = refusal(HTTPStatus.METHOD_NOT_ALLOWED, "a call is a POST")
            return answer._replace(headers=[("Allow", "POST")])
        if request.query:
            raise ArgumentError("arguments go in the body, as JSON, and not in the URL")
        target: object = self._cluster
        if named := _ID.search(path):
            nodes = {str(each.id): each for each in self._cluster.nodes}
            target = (nodes if method.owner is Node else self._faults).get(named[0])
            if target is None:
                valid = f"; the nodes are {', '.join(nodes)}" if method.owner is Node else ""
                message = f"there is no {method.owner.__name__.lower()} {named[0][:100]}{valid}"
                return refusal(HTTPStatus.NOT_FOUND, message)
        return json_answer(_plain(self._call(target, method, _arguments(method, request.body))))

    def _call(self, target: object, method: RemoteMethod, arguments: dict[str, Any]) -> object:
        if method.owner is Log:
            place = {key: arguments.pop(key) for key in ("topic", "partition") if key in arguments}
            target = self._cluster.log(**place)
        member = getattr(target, method.name) if method.name else target
        result = member(**arguments) if callable(member) else member
        if method.returns == OFFSETS:
            offsets: Any = result
            return [{"topic": t, "partition": p, "offset": n} for (t, p), n in offsets.items()]
        if method.name == "decode":
            return as_json_data(result)
        if isinstance(result, Fault):
            with self._faults_lock:
                self._faults[str(result._rule.id)] = result
                if len(self._faults) > _MAX_FAULTS:
                    del self._faults[next(iter(self._faults))]
        return result


class AsyncControls(AsyncTwin[Controls]):
    """Each call on a thread of its own, so that a wait holds up no other."""

    answer = twin(Controls.answer)


def _arguments(method: RemoteMethod, body: bytes) -> dict[str, Any]:
    given = shapes.parse_json(body) if body.strip() else None
    given = {} if given is None else given
    if not isinstance(given, dict):
        raise ArgumentError("the body must be a JSON object of arguments by name, or empty")
    for name in given:
        if name in method.python_only:
            raise ArgumentError(f"{name} takes a Python object, so it cannot be given over HTTP")
        if name not in method.arguments:
            valid = ", ".join(method.arguments) or "none"
            raise ArgumentError(f"there is no argument {name[:100]!r}; it takes {valid}")
    for name, argument in method.arguments.items():
        if argument.required and name not in given:
            raise ArgumentError(f"the argument {name} is missing")
    return {
        key: shapes.read(key, each, method.arguments[key].schema) for key, each in given.items()
    }


def _plain(value: Any) -> object:
    """A result as JSON holds it. `openapi` states the same forms."""
    if isinstance(value, Record):
        return to_envelope(value)
    if isinstance(value, Node | Fault):
        kind: type = type(value)
        fields = {name: _plain(getattr(value, name)) for name, _ in properties(kind)}
        extra = (
            {"id": value._rule.id, "description": str(value)} if isinstance(value, Fault) else {}
        )
        return extra | fields
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return value if isinstance(value, str | int | float | None) else str(value)
