"""The schema registry, called as the console's user."""

import json
from typing import Any
from urllib.parse import quote

from tinybroker.client.schema_registry import RegistryClient, RegistryEndpoint
from tinybroker.console.calls import ConsoleCall
from tinybroker.errors import check
from tinybroker_protocol.messages import SchemaCallRequest

_CHECK_TIMEOUT_S = 20.0


class ConsoleRegistry(RegistryClient):
    """Its calls go as they do between nodes, since the console has no password of the user's."""

    def __init__(self, call: ConsoleCall) -> None:
        super().__init__(call.session)
        self._access = call.access

    def compatibility(self, subject: str) -> str:
        path = f"/config/{quote(subject, safe='')}?defaultToGlobal=true"
        answer = self._call(f"read the settings of {subject!r}", "GET", path, dict[str, Any])
        return str(answer.get("compatibilityLevel"))

    def _exchange(
        self, endpoint: RegistryEndpoint, method: str, path: str, body: object
    ) -> tuple[int, Any]:
        path, _, query = path.partition("?")
        request = SchemaCallRequest(
            method=method,
            path=path,
            query=query,
            body=b"" if body is None else json.dumps(body).encode(),
            principal=self._access.principal,
            host=self._access.host,
            trusted=self._access.trusted,
            forward=True,
        )
        timeout = None if method == "GET" else _CHECK_TIMEOUT_S
        answer = self._session.call(request, endpoint.address, timeout=timeout)
        check(answer.error_code, "call the registry", answer.error_message)
        return answer.status, json.loads(bytes(answer.body))
