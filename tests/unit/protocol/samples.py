"""Every generated message, and seeded random values for them."""

import importlib
import pkgutil

from tinybroker_protocol import messages
from tinybroker_protocol.codec import Message

_INTEGERS = {
    "int8": (-(2**7), 2**7 - 1),
    "int16": (-(2**15), 2**15 - 1),
    "uint16": (0, 2**16 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "uint32": (0, 2**32 - 1),
    "int64": (-(2**63), 2**63 - 1),
}
# Around the point where a compact length takes a second byte.
_SIZES = (0, 1, 2, 3, 5, 8, 126, 127, 128)


def message_types():
    found = []
    for entry in pkgutil.iter_modules(messages.__path__):
        module = importlib.import_module(f"{messages.__name__}.{entry.name}")
        own = [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]
        found += [each for each in own if issubclass(each, Message)]
    return found


def versions(message_type):
    return range(message_type.MIN_VERSION, message_type.MAX_VERSION + 1)


def sample(structure, version, random, *, full=False):
    """Random values in the fields of that version. With `full`, nothing is null or left empty."""
    values = {}
    for field in structure.FIELDS:
        if not field.exists_in(version) or (not full and random.random() < 0.1):
            continue
        if not full and field.nullable_in(version) and random.random() < 0.3:
            values[field.name] = None
        elif field.is_array:
            count = 2 if full else random.choice(_SIZES if field.kind in _INTEGERS else (0, 1, 2))
            values[field.name] = [_value(field.kind, version, random, full) for _ in range(count)]
        else:
            values[field.name] = _value(field.kind, version, random, full)
    return structure(**values)


def _value(kind, version, random, full):
    if kind in _INTEGERS:
        return random.choice([*_INTEGERS[kind], *(random.randint(*_INTEGERS[kind]) for _ in "ab")])
    size = 3 if full else random.choice(_SIZES)
    match kind:
        case "bool":
            return random.random() < 0.5
        case "float64":
            return random.uniform(-1e9, 1e9)
        case "uuid":
            return random.randbytes(16)
        case "string":
            return "".join(random.choices("abc" if size > 100 else "aé\0😀", k=size))
        case "bytes" | "records":
            return random.randbytes(size)
    return sample(kind, version, random, full=full)
