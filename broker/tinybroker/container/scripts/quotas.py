"""The part of `kafka-configs` that is about users and clients: SCRAM credentials and quotas."""

import re

import click

from tinybroker.client import access
from tinybroker.client.session import ClientSession
from tinybroker.local.terminal import say
from tinybroker.rpc import scram
from tinybroker_protocol.messages import DescribeUserScramCredentialsRequest
from tinybroker_protocol.messages import alter_client_quotas_request as altering
from tinybroker_protocol.messages.describe_client_quotas_request import (
    ComponentData,
    DescribeClientQuotasRequest,
)

Entity = dict[str, str | None]
"""By type: a name, "" for the default, or None for every one."""

_ON_THE_WIRE = {"user": "user", "client": "client-id"}
_TITLES = {"user": "user-principal", "client-id": "client-id"}
_EXACT, _DEFAULT, _ANY = 0, 1, 2
_CREDENTIAL = re.compile(
    r"(?:iterations=([0-9]{1,9}),)?password=(.+?)(?:,iterations=([0-9]{1,9}))?"
)


def describe(session: ClientSession, entity: Entity) -> None:
    components = [
        ComponentData(
            entity_type=_ON_THE_WIRE[kind],
            match_type=_ANY if name is None else _EXACT if name else _DEFAULT,
            match=name or None,
        )
        for kind, name in entity.items()
    ]
    request = DescribeClientQuotasRequest(components=components, strict=True)
    for entry in session.ask("describe the quotas", request).entries or ():
        whom = ", ".join(
            f"the default {_TITLES[part.entity_type]}"
            if part.entity_name is None
            else f"{_TITLES[part.entity_type]} '{part.entity_name}'"
            for part in sorted(entry.entity, key=lambda part: part.entity_type != "user")
        )
        values = ", ".join(f"{each.key}={each.value}" for each in entry.values)
        say(f"Quota configs for {whom} are {values}")
    if entity.keys() == {"user"} and entity["user"] != "":
        listing = session.ask("list the users", DescribeUserScramCredentialsRequest(users=None))
        for user in listing.results:
            if entity["user"] in (None, user.user):
                values = ", ".join(
                    f"{scram.BY_NUMBER[each.mechanism].name}=iterations={each.iterations}"
                    for each in user.credential_infos
                )
                say(f"SCRAM credential configs for user-principal '{user.user}' are {values}")


def alter(session: ClientSession, entity: Entity, changes: dict[str, str | None]) -> None:
    """All is checked before anything is sent."""
    credentials = {
        key: _credential(key, text) for key, text in changes.items() if key in scram.BY_NAME
    }
    operations = [_operation(key, text) for key, text in changes.items() if key not in credentials]
    user = entity.get("user")
    if credentials and not (user and len(entity) == 1):
        raise click.UsageError("A SCRAM credential belongs to one user, by name.")
    for mechanism, credential in credentials.items():
        if credential is None:
            access.delete_credential(session, user or "", mechanism)
        else:
            access.set_credential(session, user or "", mechanism, *credential)
    if operations:
        parts = [
            altering.EntityData(entity_type=_ON_THE_WIRE[kind], entity_name=name or None)
            for kind, name in entity.items()
        ]
        entries = [altering.EntryData(entity=parts, ops=operations)]
        request = altering.AlterClientQuotasRequest(entries=entries)
        session.ask("alter the quotas", request, "entries")


def _credential(mechanism: str, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    if not (match := _CREDENTIAL.fullmatch(text)):
        raise click.UsageError(
            f"{mechanism} takes [password=TEXT] or [iterations=N,password=TEXT]."
        )
    iterations = int(match[1] or match[3] or scram.MIN_ITERATIONS)
    if not scram.MIN_ITERATIONS <= iterations <= scram.MAX_ITERATIONS:
        raise click.UsageError(f"iterations are {scram.MIN_ITERATIONS} to {scram.MAX_ITERATIONS}.")
    return match[2], iterations


def _operation(key: str, text: str | None) -> altering.OpData:
    try:
        return altering.OpData(key=key, value=float(text or 0), remove=text is None)
    except ValueError:
        raise click.UsageError(f"{key} is no SCRAM mechanism, and a quota is a number.") from None
