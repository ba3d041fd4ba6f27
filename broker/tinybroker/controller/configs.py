"""Changing the settings of topics, groups, nodes and the whole cluster."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from tinybroker.config.setting import Kind, quote, split
from tinybroker.controller.configs_targets import Target, target_for
from tinybroker.controller.operation import Context, Outcome
from tinybroker.metadata.records import ConfigRecord, Record
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import alter_configs_response as whole
from tinybroker_protocol.messages import incremental_alter_configs_response as incremental
from tinybroker_protocol.messages.alter_configs_request import AlterConfigsRequest
from tinybroker_protocol.messages.incremental_alter_configs_request import (
    IncrementalAlterConfigsRequest,
)

MAX_VALUE_BYTES = 2**15 - 1  # the longest string of the protocol


class Operation(IntEnum):
    SET = 0
    DELETE = 1
    APPEND = 2
    SUBTRACT = 3


class Edit(NamedTuple):
    name: str
    value: str | None
    operation: int = Operation.SET


class Change(NamedTuple):
    resource_type: int
    resource_name: str
    edits: Sequence[Edit]
    replaces_all: bool


def alter_configs(
    context: Context, request: AlterConfigsRequest
) -> Outcome[whole.AlterConfigsResponse]:
    changes = [
        Change(r.resource_type, r.resource_name, [Edit(c.name, c.value) for c in r.configs], True)
        for r in request.resources
    ]
    records, errors = _apply(context, changes)
    responses = [
        whole.AlterConfigsResourceResponse(
            resource_type=change.resource_type,
            resource_name=change.resource_name,
            error_code=error.code,
            error_message=error.message,
        )
        for change, error in zip(changes, errors, strict=True)
    ]
    response = whole.AlterConfigsResponse(responses=responses)
    return Outcome([] if request.validate_only else records, response)


def incremental_alter_configs(
    context: Context, request: IncrementalAlterConfigsRequest
) -> Outcome[incremental.IncrementalAlterConfigsResponse]:
    changes = [
        Change(
            resource.resource_type,
            resource.resource_name,
            [Edit(c.name, c.value, c.config_operation) for c in resource.configs],
            replaces_all=False,
        )
        for resource in request.resources
    ]
    records, errors = _apply(context, changes)
    responses = [
        incremental.AlterConfigsResourceResponse(
            resource_type=change.resource_type,
            resource_name=change.resource_name,
            error_code=error.code,
            error_message=error.message,
        )
        for change, error in zip(changes, errors, strict=True)
    ]
    response = incremental.IncrementalAlterConfigsResponse(responses=responses)
    return Outcome([] if request.validate_only else records, response)


def _apply(context: Context, changes: Sequence[Change]) -> tuple[list[Record], list[KafkaError]]:
    """The records of the valid changes, and each change's error, which may be NONE."""
    mentions = Counter((change.resource_type, change.resource_name) for change in changes)
    records: list[Record] = []
    errors = []
    for change in changes:
        try:
            if mentions[change.resource_type, change.resource_name] > 1:
                raise KafkaError(ErrorCode.INVALID_REQUEST, "Each resource may appear only once.")
            records += _records(context, change)
            errors.append(KafkaError(ErrorCode.NONE))
        except KafkaError as error:
            errors.append(error)
    return records, errors


def _records(context: Context, change: Change) -> list[Record]:
    _check_form(change.edits)
    target = target_for(context, change.resource_type, change.resource_name)
    old = target.current
    new = {} if change.replaces_all else dict(old)
    for edit in change.edits:
        value = _edited(target, new, edit)
        if value is None:
            new.pop(edit.name, None)
        else:
            new[edit.name] = value
    target.check(new)
    return [
        ConfigRecord(
            resource_type=change.resource_type,
            resource_name=change.resource_name,
            name=name,
            value=new.get(name),
        )
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]


def _check_form(edits: Sequence[Edit]) -> None:
    mentions = Counter(edit.name for edit in edits)
    for name, value, operation in edits:
        if mentions[name] > 1:
            problem = "appears more than once"
        elif not Operation.SET <= operation <= Operation.SUBTRACT:
            problem = f"has the unknown operation {operation}"
        elif value is None and operation != Operation.DELETE:
            problem = "has a null value"
        else:
            continue
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"The setting {quote(name)} {problem}.")


def _edited(target: Target, settings: Mapping[str, str], edit: Edit) -> str | None:
    if edit.operation == Operation.DELETE or edit.value is None:
        return None
    if edit.operation == Operation.SET:
        return edit.value
    row = target.table.SETTINGS.get(edit.name)
    verb = Operation(edit.operation).name
    if row is None or row.kind is not Kind.LIST:
        message = f"Cannot {verb}: the setting {quote(edit.name)} is not a list."
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
    # As in Kafka, a list that is not set starts as the built-in default, not as the broker's.
    items = dict.fromkeys(split(settings.get(edit.name, row.show(row.default) or "")))
    for item in filter(None, map(str.strip, edit.value.split(","))):
        if edit.operation == Operation.APPEND:
            items[item] = None
        else:
            items.pop(item, None)
    value = ",".join(items)
    if len(value.encode()) > MAX_VALUE_BYTES:
        message = f"Cannot {verb}: {edit.name} would be over {MAX_VALUE_BYTES} bytes long."
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
    return value
