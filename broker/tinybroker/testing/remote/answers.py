"""The answers of the control port, all of which are JSON, and the status of each kind of error."""

import json
from http import HTTPStatus

from tinybroker.errors import BrokerError, CrashError, StartupError, TimedOutError, TinybrokerError
from tinybroker.server.http.messages import HttpResponse

_STATUS_BY_KIND = {
    BrokerError: HTTPStatus.UNPROCESSABLE_ENTITY,
    StartupError: HTTPStatus.CONFLICT,
    TimedOutError: HTTPStatus.GATEWAY_TIMEOUT,
    CrashError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
_STATUS_BY_NAME = {
    "UNKNOWN_TOPIC_OR_PARTITION": HTTPStatus.NOT_FOUND,
    "GROUP_ID_NOT_FOUND": HTTPStatus.NOT_FOUND,
    "TOPIC_ALREADY_EXISTS": HTTPStatus.CONFLICT,
}


def json_answer(value: object, status: HTTPStatus = HTTPStatus.OK) -> HttpResponse:
    return HttpResponse(status, f"{json.dumps(value)}\n".encode(), "application/json")


def refusal(status: HTTPStatus, message: str) -> HttpResponse:
    """For a request that reaches no method."""
    return json_answer({"error": "HttpError", "message": message}, status)


def failure(error: TinybrokerError) -> HttpResponse:
    """For what a method raised. It is named by its public class."""
    kind = next(each for each in type(error).__mro__ if each.__module__ == "tinybroker.errors")
    fields: dict[str, object] = {"error": kind.__name__, "message": str(error)}
    statuses = (status for each, status in _STATUS_BY_KIND.items() if isinstance(error, each))
    status = next(statuses, HTTPStatus.BAD_REQUEST)
    if isinstance(error, BrokerError):
        fields |= {"code": error.code, "name": error.name}
        status = _STATUS_BY_NAME.get(error.name, status)
    return json_answer(fields, status)
