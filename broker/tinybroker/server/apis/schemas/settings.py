"""The calls under `/config` and `/mode`, for a subject or for the whole registry."""

from collections.abc import Sequence

from tinybroker.config.setting import quote
from tinybroker.coordinators.schemas.changes import RegistryWriter
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.reading import COMPATIBILITY, MODE, NORMALIZE
from tinybroker.schemas import COMPATIBILITY_LEVELS
from tinybroker.server.apis.schemas.call import RegistryCall

_CONFIG = (COMPATIBILITY, NORMALIZE)
_MODES = ("READWRITE", "READONLY", "IMPORT")


async def config(call: RegistryCall) -> object:
    if not call.given.flag("defaultToGlobal"):
        _require_own(call, _CONFIG, RegistryCode.COMPATIBILITY_NOT_CONFIGURED)
    level, normalize = (call.reader.setting(call.given.subject, name) for name in _CONFIG)
    return {"compatibilityLevel": level} | ({NORMALIZE: True} if normalize == "true" else {})


async def set_config(call: RegistryCall, writer: RegistryWriter) -> object:
    body = dict(call.given.body)
    level = body.pop(COMPATIBILITY, body.pop("compatibilityLevel", None))
    normalize = body.pop(NORMALIZE, None)
    if others := [name for name, value in body.items() if value]:
        message = f"tinybroker's registry has only {' and '.join(_CONFIG)}, not {quote(others[0])}"
        raise RegistryError(RegistryCode.OPERATION_NOT_PERMITTED, message)
    if not isinstance(normalize, bool | None):
        raise RegistryError(RegistryCode.BAD_REQUEST, "normalize must be true or false")
    stored: dict[str, str] = {}
    if level is not None or normalize is None:
        code = RegistryCode.INVALID_COMPATIBILITY_LEVEL
        stored[COMPATIBILITY] = _one_of(COMPATIBILITY, level, COMPATIBILITY_LEVELS, code)
    answer: dict[str, object] = dict(stored)
    if normalize is not None:
        stored[NORMALIZE], answer[NORMALIZE] = str(normalize).lower(), normalize
    writer.configure(call.given.subject, stored)
    return answer


async def delete_config(call: RegistryCall, writer: RegistryWriter) -> object:
    _require_own(call, _CONFIG, RegistryCode.SUBJECT_NOT_FOUND)
    before = await config(call)
    writer.configure(call.given.subject, dict.fromkeys(_CONFIG))
    return before


async def mode(call: RegistryCall) -> object:
    if not call.given.flag("defaultToGlobal"):
        _require_own(call, [MODE], RegistryCode.MODE_NOT_CONFIGURED)
    return {MODE: call.reader.setting(call.given.subject, MODE)}


async def set_mode(call: RegistryCall, writer: RegistryWriter) -> object:
    given = call.given
    valid = _MODES if given.subject else (*_MODES, "READONLY_OVERRIDE")
    chosen = _one_of(MODE, given.body.get(MODE), valid, RegistryCode.INVALID_MODE)
    await writer.set_mode(given.subject, chosen, force=given.flag("force"))
    return {MODE: chosen}


async def delete_mode(call: RegistryCall, writer: RegistryWriter) -> object:
    _require_own(call, [MODE], RegistryCode.SUBJECT_NOT_FOUND)
    before = await mode(call)
    await writer.set_mode(call.given.subject, None, force=False)
    return before


def _require_own(call: RegistryCall, names: Sequence[str], code: RegistryCode) -> None:
    subject = call.given.subject
    if subject and not any((subject, name) in call.reader.state.settings for name in names):
        raise RegistryError(code, f"Subject {quote(subject)} has no {names[0]} of its own")


def _one_of(name: str, given: object, valid: Sequence[str], code: RegistryCode) -> str:
    if isinstance(given, str) and given.upper() in valid:
        return given.upper()
    raise RegistryError(code, f"Invalid {name}: it must be one of {', '.join(valid)}")
