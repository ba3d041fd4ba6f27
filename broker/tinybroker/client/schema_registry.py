"""A client of the schema registry's REST API: the cluster's own registry, or one at a URL."""

import base64
import http.client
import json
import ssl
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar, cast, get_origin
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

from tinybroker.client.reader import Record
from tinybroker.client.session import ClientSession
from tinybroker.config.address import Address
from tinybroker.errors import ArgumentError, TimedOutError, TinybrokerError
from tinybroker.schemas import MAX_REFERENCE_DEPTH, MAX_REFERENCES, InvalidSchemaError, parse
from tinybroker.schemas.framing import Part, RecordDecoder
from tinybroker.schemas.schema import InvalidRecordError, Schema

T = TypeVar("T")

_MAX_RESPONSE_BYTES = 16 << 20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_PASSING = (408, 429, 500, 502, 503, 504)
_HANG_UPS = 3  # by a node that answers Kafka's protocol, until it is taken to have no registry
SUBJECT_NOT_FOUND, SCHEMA_NOT_FOUND = 40401, 40403


class RegistryRefusal(ArgumentError):
    """The registry refused a request. `code` is Confluent's, such as 40401."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return f"{self.args[0]} ({self.code})"


class NamedVersion(NamedTuple):
    """A reference: what a schema calls another, and where that one is registered."""

    name: str
    subject: str
    version: int


class RegistryEndpoint(NamedTuple):
    address: Address
    tls: ssl.SSLContext | None = None
    user: tuple[str, str] | None = None
    prefix: str = ""


class RegistryClient:
    """Each call is retried as the session's are. It follows no redirect and uses no proxy.

    The session's password and certificate go only to the cluster's own nodes, never to `url`.
    """

    def __init__(self, session: ClientSession, url: str | None = None) -> None:
        self._session = session
        self._other = None if url is None else _endpoint(url)
        self.decoder = RecordDecoder(self.find)

    def decode(self, record: Record, part: Part = "value") -> Any:
        """Raises InvalidRecordError, which names the record, if the fault is that record's."""
        try:
            return self.decoder.decode(getattr(record, part), record.headers, part)
        except (InvalidRecordError, InvalidSchemaError) as error:
            place = f"offset {record.offset} of partition {record.partition} of {record.topic!r}"
            raise InvalidRecordError(f"{place} cannot be decoded: {error}") from None

    def subjects(self, *, deleted: bool = False) -> list[str]:
        return self._call("list the subjects", "GET", f"/subjects{_deleted(deleted)}", list[str])

    def versions(self, subject: str, *, deleted: bool = False) -> list[int]:
        path = f"{_subject(subject)}/versions{_deleted(deleted)}"
        return self._call(f"list the versions of {subject!r}", "GET", path, list[int])

    def version(self, subject: str, version: int | str, *, deleted: bool = False) -> dict[str, Any]:
        path = f"{_subject(subject)}/versions/{version}{_deleted(deleted)}"
        return self._schema(f"get version {version} of {subject!r}", path)

    def by_id(self, name: int | UUID) -> dict[str, Any]:
        kind = "guids" if isinstance(name, UUID) else "ids"
        return self._schema(f"get schema {name}", f"/schemas/{kind}/{name}")

    def register(
        self,
        subject: str,
        schema_type: str,
        text: str,
        references: Sequence[NamedVersion] = (),
        *,
        normalize: bool = False,
    ) -> dict[str, Any]:
        """The answer has the schema's "id", and its "version" in the subject."""
        what, body = f"register a schema for {subject!r}", _body(schema_type, text, references)
        path, query = _subject(subject), "?normalize=true" * normalize
        answer = self._call(what, "POST", f"{path}/versions{query}", dict[str, Any], body)
        if "version" not in answer:  # as from older registries
            answer |= self._call(what, "POST", path + query, dict[str, Any], body)
        if not isinstance(answer.get("id"), int):
            raise _foreign(what)
        return answer

    def check(
        self, subject: str, schema_type: str, text: str, references: Sequence[NamedVersion] = ()
    ) -> list[str]:
        """Why the subject's compatibility level would refuse the schema, if it would."""
        what, body = f"check a schema for {subject!r}", _body(schema_type, text, references)
        path = f"/compatibility{_subject(subject)}/versions?verbose=true"
        try:
            answer = self._call(what, "POST", path, dict[str, Any], body)
        except RegistryRefusal as refusal:
            if refusal.code != SUBJECT_NOT_FOUND:
                raise
            self.parse(schema_type, text, references)  # a first version need only be valid
            return []
        if answer.get("is_compatible"):
            return []
        return [*map(str, answer.get("messages") or ["the registry gives no reason"])]

    def delete(self, subject: str, version: int | None, *, permanent: bool) -> list[int]:
        """The versions that went. A permanent delete makes the soft one first, if that is due."""
        path = _subject(subject) + ("" if version is None else f"/versions/{version}")
        what = f"delete {'' if version is None else f'version {version} of '}{subject!r}"
        expected: Any = list[int] if version is None else int
        try:
            gone = self._call(what, "DELETE", path, expected)
        except RegistryRefusal as refusal:
            if not permanent or refusal.code // 100 != 404:
                raise
        if permanent:
            gone = self._call(what, "DELETE", f"{path}?permanent=true", expected)
        return gone if isinstance(gone, list) else [gone]

    def parse(self, schema_type: str, text: str, references: Sequence[NamedVersion]) -> Schema:
        """Parse a schema here, with its references from the registry."""
        parsed: dict[tuple[str, int], Schema] = {}

        def resolve(references: Sequence[NamedVersion], depth: int) -> dict[str, Schema]:
            for _, subject, version in references:
                if (subject, version) not in parsed:
                    if depth == MAX_REFERENCE_DEPTH or len(parsed) == MAX_REFERENCES:
                        raise InvalidSchemaError("its references are too many, or go too deep")
                    found = self.version(subject, version, deleted=True)
                    inner = resolve(references_of(found), depth + 1)
                    parsed[subject, version] = parse(found["schemaType"], found["schema"], inner)
            return {name: parsed[subject, version] for name, subject, version in references}

        return parse(schema_type, text, resolve(references, 0))

    def parse_registered(self, found: dict[str, Any]) -> Schema:
        """Parse what `version` or `by_id` has returned."""
        return self.parse(found["schemaType"], found["schema"], references_of(found))

    def find(self, name: int | UUID) -> Schema | None:
        """The schema with this id or GUID, parsed."""
        try:
            return self.parse_registered(self.by_id(name))
        except RegistryRefusal as refusal:
            if refusal.code == SCHEMA_NOT_FOUND:
                return None
            if refusal.code in (401, 404) or refusal.code // 100 == 401:
                raise  # the URL or the login is wrong, whatever the record
            raise InvalidRecordError(str(refusal)) from None

    def _schema(self, what: str, path: str) -> dict[str, Any]:
        answer = {"schemaType": "AVRO"} | self._call(what, "GET", path, dict[str, Any])
        if not isinstance(answer.get("schema"), str):
            raise _foreign(what)
        return answer

    def _call(self, what: str, method: str, path: str, expected: type[T], body: object = None) -> T:
        session, hang_ups = self._session, 0

        def attempt() -> tuple[int, Any]:
            nonlocal hang_ups
            endpoint = self._other or self._own_endpoint()
            if hang_ups == _HANG_UPS:
                raise TinybrokerError(
                    f"could not {what}: the broker at {endpoint.address} serves no schema "
                    "registry; name one with --schema-registry URL"
                )
            try:
                status, answer = self._exchange(endpoint, method, path, body)
                if status in _PASSING:
                    raise OSError(_message(status, answer))
            except ssl.SSLCertVerificationError as error:
                raise TinybrokerError(f"could not {what}: {error.verify_message}") from None
            except (OSError, http.client.HTTPException) as error:
                if self._other is None:
                    hang_ups += isinstance(error, ConnectionError | http.client.HTTPException)
                    session.avoid(endpoint.address)
                raise ConnectionError(f"{endpoint.address}: {error}") from error
            return status, answer

        try:
            status, answer = session.retry(what, attempt)
        except TimedOutError as error:
            if self._other is None:
                raise
            raise TimedOutError(f"could not {what}: {error.__cause__}") from None
        if status != 200:
            code = answer.get("error_code") if isinstance(answer, dict) else None
            message = f"could not {what}: {_message(status, answer)}"
            raise RegistryRefusal(message, code if isinstance(code, int) else status)
        if not isinstance(answer, get_origin(expected) or expected):
            raise _foreign(what)
        return cast(T, answer)

    def _own_endpoint(self) -> RegistryEndpoint:
        address, login = self._session.live_node(), self._session.login
        return (
            RegistryEndpoint(address, login.tls, login.user) if login else RegistryEndpoint(address)
        )

    def _exchange(
        self, endpoint: RegistryEndpoint, method: str, path: str, body: object
    ) -> tuple[int, Any]:
        session, (host, port) = self._session, endpoint.address
        # A change that is given up too soon is sent again, and a second delete would be refused.
        timeout = session.request_timeout if method == "GET" else session.timeout
        headers = {"Content-Type": _MEDIA_TYPE, "User-Agent": session.client_id}
        if endpoint.user is not None:
            token = base64.b64encode(":".join(endpoint.user).encode(errors="surrogateescape"))
            headers["Authorization"] = f"Basic {token.decode()}"
        connection = (
            http.client.HTTPSConnection(host, port, timeout=timeout, context=endpoint.tls)
            if endpoint.tls
            else http.client.HTTPConnection(host, port, timeout=timeout)
        )
        with closing(connection):
            content = None if body is None else json.dumps(body).encode()
            connection.request(method, endpoint.prefix + path, content, headers)
            response = connection.getresponse()
            content = response.read(_MAX_RESPONSE_BYTES + 1)
        if len(content) > _MAX_RESPONSE_BYTES:
            raise TinybrokerError(f"the registry's answer is over {_MAX_RESPONSE_BYTES >> 20} MiB")
        if response.length:
            raise OSError("its answer was cut short")
        try:
            return response.status, json.loads(content)
        except (ValueError, RecursionError):
            return response.status, None


def _endpoint(url: str) -> RegistryEndpoint:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 0)
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme not in ("http", "https") or not host or " " in host:
            raise ValueError
    except ValueError:  # the URL is not repeated, since it may hold a password
        raise ArgumentError("a registry's URL is http[s]://[USER:PASSWORD@]HOST[:PORT]") from None
    tls = ssl.create_default_context() if parts.scheme == "https" else None
    user = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return RegistryEndpoint(Address(host, port), tls, user, quote(parts.path.rstrip("/"), "/%"))


def _subject(name: str) -> str:
    if not name:
        raise ArgumentError("a subject's name cannot be empty")
    return f"/subjects/{quote(name, safe='', errors='surrogateescape')}"


def _deleted(wanted: bool) -> str:
    return "?deleted=true" * wanted


def _body(schema_type: str, text: str, references: Sequence[NamedVersion]) -> dict[str, Any]:
    listed = [each._asdict() for each in references]
    return {"schemaType": schema_type, "schema": text, "references": listed}


def references_of(found: dict[str, Any]) -> list[NamedVersion]:
    try:
        listed = found.get("references") or ()
        return [NamedVersion(str(r["name"]), str(r["subject"]), int(r["version"])) for r in listed]
    except (KeyError, TypeError, ValueError):
        raise _foreign("read a schema's references") from None


def _message(status: int, answer: Any) -> str:
    message = answer.get("message") if isinstance(answer, dict) else None
    return str(message or f"HTTP status {status}")[:4000]


def _foreign(what: str) -> TinybrokerError:
    return TinybrokerError(f"could not {what}: the answer is not that of a schema registry")
