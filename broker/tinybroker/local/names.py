"""Kafka's names for APIs and errors, as a test gives them."""

from collections.abc import Collection
from importlib import import_module

from tinybroker.coordinators.schemas.errors import RegistryCode
from tinybroker.errors import ArgumentError
from tinybroker.local.conditions import REGISTRY_API
from tinybroker.local.requests.contents import TOPIC_LISTS
from tinybroker.server.apis.table import APIS
from tinybroker_protocol.errors import ErrorCode


def check_api(name: str, topic: str | None = None) -> None:
    apis = {api.title: api for api in APIS if api.advertised}
    _require("API", name, [*apis, REGISTRY_API])
    if name == REGISTRY_API:
        return
    messages = import_module(f"tinybroker_protocol.messages.{apis[name].name}_request")
    request_type = getattr(messages, f"{name}Request")
    if topic is not None and not any(hasattr(request_type, field) for field in TOPIC_LISTS):
        raise ArgumentError(f"{name} requests name no topic, so topic={topic!r} would match none")


def error_code(name: str, api: str) -> int:
    if api == REGISTRY_API:
        _require("error of the registry", name, RegistryCode.__members__)
        return RegistryCode[name].value
    _require("error", name, [code.name for code in ErrorCode if code != ErrorCode.NONE])
    return ErrorCode[name].value


def _require(kind: str, name: str, valid: Collection[str]) -> None:
    if isinstance(name, str) and name in valid:
        return
    import difflib

    by_spelling = {each.lower().replace("_", ""): each for each in valid}
    close = difflib.get_close_matches(str(name).lower().replace("_", ""), by_spelling, 1)
    hint = f" Did you mean {by_spelling[close[0]]!r}?" if close else ""
    raise ArgumentError(f"there is no {kind} {name!r}.{hint} Valid: {', '.join(sorted(valid))}")
