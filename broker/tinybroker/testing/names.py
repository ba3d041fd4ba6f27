"""Kafka's names for APIs and errors, as a test gives them."""

from collections.abc import Collection
from importlib import import_module

from tinybroker.client.errors import ArgumentError
from tinybroker.handlers.table import APIS
from tinybroker.testing.interceptor import TOPIC_LISTS
from tinybroker_protocol.errors import ErrorCode


def check_api(name: str, topic: str | None = None) -> None:
    apis = {api.title: api for api in APIS if api.advertised}
    _require("API", name, apis)
    messages = import_module(f"tinybroker_protocol.messages.{apis[name].name}_request")
    request_type = getattr(messages, f"{name}Request")
    if topic is not None and not any(hasattr(request_type, field) for field in TOPIC_LISTS):
        raise ArgumentError(f"{name} requests name no topic, so topic={topic!r} would match none")


def error_code(name: str) -> int:
    _require("error", name, [code.name for code in ErrorCode if code != ErrorCode.NONE])
    return ErrorCode[name].value


def _require(kind: str, name: str, valid: Collection[str]) -> None:
    if name in valid:
        return
    import difflib

    by_spelling = {each.lower().replace("_", ""): each for each in valid}
    close = difflib.get_close_matches(str(name).lower().replace("_", ""), by_spelling, 1)
    hint = f" Did you mean {by_spelling[close[0]]!r}?" if close else ""
    raise ArgumentError(f"there is no {kind} {name!r}.{hint} Valid: {', '.join(sorted(valid))}")
