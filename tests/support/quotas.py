"""Requests that set and read client quotas. An entity is {type: name}, and None the default."""

from tinybroker_protocol.messages import alter_client_quotas_request as alter
from tinybroker_protocol.messages import describe_client_quotas_request as describe

EXACT, DEFAULT, ANY = range(3)


def quota_entry(entity, **quotas):
    """A quota of None is removed."""
    return alter.EntryData(
        entity=[alter.EntityData(entity_type=k, entity_name=name) for k, name in entity.items()],
        ops=[alter.OpData(key=k, value=v or 0, remove=v is None) for k, v in quotas.items()],
    )


def alter_quotas_request(entity, *, validate_only=False, **quotas):
    entries = [quota_entry(entity, **quotas)]
    return alter.AlterClientQuotasRequest(entries=entries, validate_only=validate_only)


def describe_quotas_request(*components, strict=False):
    """Each component is an entity type, a match type and a name."""
    return describe.DescribeClientQuotasRequest(
        components=[
            describe.ComponentData(entity_type=kind, match_type=how, match=name)
            for kind, how, name in components
        ],
        strict=strict,
    )


def set_quotas(connection, entity, **quotas):
    (result,) = connection.call(alter_quotas_request(entity, **quotas)).entries
    assert not result.error_code, result


def stored_quotas(connection):
    """As pairs of an entity and its quotas."""
    return [
        ({p.entity_type: p.entity_name for p in e.entity}, {v.key: v.value for v in e.values})
        for e in connection.call(describe_quotas_request()).entries
    ]
