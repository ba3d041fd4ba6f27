"""Every call of the REST API, with the permission that it needs."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import unquote

from tinybroker.config.acl_terms import AclOperation as Op
from tinybroker.config.setting import quote
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.server.apis.schemas import by_id, settings, subjects
from tinybroker.server.apis.schemas.arguments import CallArguments
from tinybroker_protocol.messages import SchemaCallRequest


class RegistryRoute(NamedTuple):
    """`need` is on the subject's topic. A handler that needs more than Describe gets a writer."""

    method: str
    path: str
    handle: Callable[..., Awaitable[object]]
    need: Op = Op.DESCRIBE

    @property
    def writes(self) -> bool:
        return self.need != Op.DESCRIBE


_VERSIONS = "subjects/{subject}/versions"
_VERSION = "subjects/{subject}/versions/{version}"

ROUTES = (
    RegistryRoute("GET", "", by_id.root),
    RegistryRoute("POST", "", by_id.root),
    RegistryRoute("GET", "contexts", by_id.contexts),
    RegistryRoute("GET", "schemas", subjects.all_versions),
    RegistryRoute("GET", "schemas/types", by_id.types),
    RegistryRoute("GET", "schemas/ids/{id}", by_id.schema),
    RegistryRoute("GET", "schemas/ids/{id}/schema", by_id.schema_text),
    RegistryRoute("GET", "schemas/ids/{id}/subjects", by_id.subjects),
    RegistryRoute("GET", "schemas/ids/{id}/versions", by_id.versions),
    RegistryRoute("GET", "schemas/guids/{guid}", by_id.schema_by_guid),
    RegistryRoute("GET", "schemas/guids/{guid}/ids", by_id.ids_by_guid),
    RegistryRoute("GET", "subjects", subjects.names),
    RegistryRoute("POST", "subjects/{subject}", subjects.look_up),
    RegistryRoute("DELETE", "subjects/{subject}", subjects.delete, Op.DELETE),
    RegistryRoute("GET", "subjects/{subject}/metadata", subjects.latest_with_metadata),
    RegistryRoute("GET", _VERSIONS, subjects.numbers),
    RegistryRoute("POST", _VERSIONS, subjects.register, Op.WRITE),
    RegistryRoute("GET", _VERSION, subjects.version),
    RegistryRoute("DELETE", _VERSION, subjects.delete_version, Op.DELETE),
    RegistryRoute("GET", f"{_VERSION}/schema", subjects.version_text),
    RegistryRoute("GET", f"{_VERSION}/referencedby", subjects.referrers),
    RegistryRoute("POST", f"compatibility/{_VERSIONS}", subjects.check_against_subject),
    RegistryRoute("POST", f"compatibility/{_VERSION}", subjects.check_against_version),
    *(
        route
        for scope in ("", "/{subject}")
        for route in (
            RegistryRoute("GET", f"config{scope}", settings.config),
            RegistryRoute("PUT", f"config{scope}", settings.set_config, Op.ALTER_CONFIGS),
            RegistryRoute("DELETE", f"config{scope}", settings.delete_config, Op.ALTER_CONFIGS),
            RegistryRoute("GET", f"mode{scope}", settings.mode),
            RegistryRoute("PUT", f"mode{scope}", settings.set_mode, Op.ALTER_CONFIGS),
            RegistryRoute("DELETE", f"mode{scope}", settings.delete_mode, Op.ALTER_CONFIGS),
        )
    ),
)

_PATTERNS = [(route.path.split("/"), route) for route in ROUTES]
# Serializers ask for a topic's associations, and take a 404 to mean that it has none.
_LEFT_OUT = {
    "associations": "associations",
    "contexts": "contexts but the default one",
    "dek-registry": "encryption keys",
    "exporters": "exporters",
}


def find_route(request: SchemaCallRequest) -> tuple[RegistryRoute, CallArguments]:
    """Raises `RegistryError`."""
    try:
        parts = [unquote(each, errors="strict") for each in request.path.strip("/").split("/")]
    except UnicodeError:
        raise RegistryError(RegistryCode.BAD_REQUEST, "The path is not UTF-8") from None
    methods = []
    for pattern, route in _PATTERNS:
        if len(pattern) != len(parts) or pattern[0] != parts[0]:
            continue
        pairs = list(zip(pattern, parts, strict=True))
        if all(wanted == part or wanted.startswith("{") for wanted, part in pairs):
            if route.method == request.method:
                named = {name[1:-1]: part for name, part in pairs if name.startswith("{")}
                return route, CallArguments(request, named)
            methods.append(route.method)
    if methods:
        message = f"{quote(request.path)} takes only {', '.join(methods)}"
        raise RegistryError(RegistryCode.METHOD_NOT_ALLOWED, message)
    missing = _LEFT_OUT.get(parts[0]) or f"path {quote(request.path)}"
    raise RegistryError(RegistryCode.NOT_FOUND, f"tinybroker's registry has no {missing}")
