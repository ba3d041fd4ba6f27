"""A bare client of the registry's REST API, and a few Avro schemas."""

import base64
import http.client
import json
import ssl
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import urlsplit


def avro(*fields, name="Order"):
    """A record. A field is a name, of type long and without a default, or a whole field."""
    fields = [{"name": f, "type": "long"} if isinstance(f, str) else f for f in fields]
    return json.dumps({"type": "record", "name": name, "fields": fields})


def optional(name):
    return {"name": name, "type": "long", "default": 0}


def referring(subject, version=1, target="Order", name="Parcel"):
    """The body that registers a record with a field of another subject's type."""
    return {
        "schema": avro({"name": "inner", "type": target}, name=name),
        "references": [{"name": target, "subject": subject, "version": version}],
    }


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any


class Rest:
    """Each call has a connection of its own. `rest(...)` gives the body of a 200."""

    def __init__(self, url, *, user=None, password=None, tls: ssl.SSLContext | None = None):
        self._url, self._tls, self._headers = urlsplit(url), tls, {}
        if user is not None:
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {token}"

    @classmethod
    def at(cls, node):
        return cls(f"http://{node.address}")

    def connect(self):
        if self._url.scheme == "https":
            return http.client.HTTPSConnection(self._url.netloc, timeout=60, context=self._tls)
        return http.client.HTTPConnection(self._url.netloc, timeout=60)

    def reply(self, method, path, body=None, **headers):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with closing(self.connect()) as connection:
            connection.request(method, path, data, self._headers | headers)
            response = connection.getresponse()
            return Reply(response.status, json.loads(response.read() or "null"), response.headers)

    def __call__(self, method, path, body=None, **headers):
        reply = self.reply(method, path, body, **headers)
        assert reply.status == 200, reply.body
        return reply.body

    def error(self, method, path, body=None, **headers):
        """The code of a refusal, which begins with its status."""
        reply = self.reply(method, path, body, **headers)
        assert reply.status != 200, reply.body
        assert str(reply.body["error_code"]).startswith(str(reply.status))
        return reply.body["error_code"]

    def register(self, subject, schema, **more):
        body = {"schema": schema} if isinstance(schema, str) else schema
        return self("POST", f"/subjects/{subject}/versions", body | more)["id"]
