"""The controller's operation behind a reset and a restore."""

from tinybroker.config.description import Resource
from tinybroker.controller.operation import ControllerContext, ControllerResult
from tinybroker.coordinators.registry import is_internal
from tinybroker.metadata import records
from tinybroker_protocol import messages


def emptying(context: ControllerContext) -> ControllerResult[None]:
    """Delete all but the internal topics, and all dynamic settings, ACLs, users and quotas."""
    image = context.image
    changes: list[records.Record] = [
        messages.RemoveTopicRecord(topic_id=topic.id)
        for topic in image.topics.values()
        if not is_internal(topic.name)
    ]
    for kind, configs in (
        (Resource.BROKER, image.broker_configs),
        (Resource.GROUP, image.group_configs),
    ):
        changes += [
            messages.ConfigRecord(resource_type=kind, resource_name=owner, name=name, value=None)
            for owner, config in configs.items()
            for name in config
        ]
    changes += [records.acl_record(acl, removed=True) for acl in image.acls]
    changes += [
        records.credential_record(name, mechanism, None)
        for name, held in image.credentials.items()
        for mechanism in held
    ]
    changes += [
        records.quota_record(entity, name, None)
        for entity, held in image.quotas.items()
        for name in held
    ]
    return ControllerResult(changes, None)
