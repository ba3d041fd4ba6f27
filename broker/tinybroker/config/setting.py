"""One row of a settings table: a type, a default, and the values that it takes."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import Generic, TypedDict, TypeVar, Unpack

from tinybroker.errors import TinybrokerError

T = TypeVar("T")

INT_MAX = 2**31 - 1
LONG_MAX = 2**63 - 1


class ConfigError(TinybrokerError):
    """A setting is unknown or unsupported, or cannot have the value that it was given."""


class ConfigType(IntEnum):
    """A setting's type, numbered as in DescribeConfigs."""

    UNKNOWN = 0
    BOOLEAN = 1
    STRING = 2
    INT = 3
    SHORT = 4
    LONG = 5
    DOUBLE = 6
    LIST = 7
    PASSWORD = 9


class PathText(str):
    """The text of a value that was given as a path. Its commas and spaces are part of it."""


class SettingOptions(TypedDict, total=False):
    dynamic: bool  # an operator can change it in a running cluster
    synonyms: Mapping[str, int]  # other names, strongest first, each with its unit in ours
    inherits: str  # the broker's setting that gives a topic's or a group's its default
    tuning: bool  # accepted, checked and described, but without effect here
    note: str  # for the manual: what it means, where Kafka's documentation does not say


class Setting(Generic[T]):
    """Declared as a class attribute, which names it. On an instance it reads as its value."""

    def __init__(
        self,
        kind: ConfigType,
        default: T,
        read: Callable[[str], T],
        takes: str,
        allows: Callable[[T], bool] | None = None,
        **options: Unpack[SettingOptions],
    ) -> None:
        """`read` raises `ValueError` for text of the wrong shape; `allows` judges its result."""
        self.kind = kind
        self.default = default
        self.takes = takes
        self.read = read
        self.allows = allows
        self.dynamic = options.get("dynamic", False)
        self.synonyms = options.get("synonyms", {})
        self.inherits = options.get("inherits")
        self.tuning = options.get("tuning", False)
        self.note = options.get("note", "")

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.attribute = attribute
        self.name = attribute.replace("_", ".")

    def __get__(self, instance: object, owner: type) -> T:
        return self.default  # an instance's own dictionary comes first, and costs no call

    def parse(self, name: str, text: str) -> T:
        """The value of `text`, given under this setting's name or one of its synonyms."""
        unit = self.synonyms.get(name, 1)
        try:
            if "\0" in text:
                raise ValueError("it holds a NUL character")
            # A negative duration means "for ever" in every unit.
            value = self.read(trim(text) if unit == 1 else str(max(-1, whole_number(text) * unit)))
            if self.allows is None or self.allows(value):
                return value
            reason = f"expected {self.takes}"
        except ValueError as error:
            reason = str(error) or f"expected {self.takes}"
        shown = "" if self.kind is ConfigType.PASSWORD else f" {quote(text)}"
        raise ConfigError(f"Invalid value{shown} for configuration {name}: {reason}")

    def show(self, value: T) -> str | None:
        """A value as DescribeConfigs spells it."""
        if isinstance(value, Mapping):
            between = "@" if self.kind is ConfigType.LIST else ":"
            return ",".join(f"{key}{between}{each}" for key, each in value.items())
        if isinstance(value, tuple):
            between = "," if self.kind is ConfigType.LIST else ";"  # a principal may hold commas
            return encodable(between.join(map(str, value)))
        if isinstance(value, bool):
            return as_text(self.name, value)
        return None if value is None else encodable(str(value))


def trim(text: str) -> str:
    return text if isinstance(text, PathText) else text.strip()


def encodable(text: str) -> str:
    """For an answer on the wire: the bytes of a path that are not UTF-8 are spelt out."""
    return text.encode(errors="backslashreplace").decode()


def quote(text: str) -> str:
    """A user's text for a message: on one line, and short."""
    return repr(text) if len(text) <= 200 else f"{text[:200]!r}..."


def as_text(name: str, value: object) -> str:
    """A Python value as a properties file would spell it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, os.PathLike):
        return PathText(os.fsdecode(value))
    if isinstance(value, list | tuple):
        items = [as_text(name, item) for item in value]
        for item in items:
            if "," in item:
                raise ConfigError(
                    f"Invalid value {quote(item)} for configuration {name}: "
                    "an item of a list cannot hold a comma"
                )
        return ",".join(items)
    raise ConfigError(
        f"Invalid value for configuration {name}: expected text, a number, a boolean, a path "
        f"or a list, not {type(value).__name__}"
    )


def split(text: str) -> tuple[str, ...]:
    """The items of a comma-separated list, each once."""
    if isinstance(text, PathText):
        return (str(text),)
    items = tuple(dict.fromkeys(item.strip() for item in text.split(","))) if text.strip() else ()
    if "" in items:
        raise ValueError("the list has an empty item")
    return items


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", text):
        raise ValueError
    return int(text)


def _ranged(
    kind: ConfigType, default: int, low: int, high: int, options: SettingOptions
) -> Setting[int]:
    takes = f"a whole number from {low} to {high}"
    return Setting(
        kind, default, whole_number, takes, lambda value: low <= value <= high, **options
    )


def short(default: int, low: int = 0, **options: Unpack[SettingOptions]) -> Setting[int]:
    return _ranged(ConfigType.SHORT, default, low, 2**15 - 1, options)


def integer(
    default: int, low: int = 0, high: int = INT_MAX, **options: Unpack[SettingOptions]
) -> Setting[int]:
    return _ranged(ConfigType.INT, default, low, high, options)


def long(default: int, low: int = 0, **options: Unpack[SettingOptions]) -> Setting[int]:
    return _ranged(ConfigType.LONG, default, low, LONG_MAX, options)


def ratio(default: float, **options: Unpack[SettingOptions]) -> Setting[float]:
    def read(text: str) -> float:
        if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
            raise ValueError
        return float(text)

    takes = "a number from 0 to 1"
    return Setting(
        ConfigType.DOUBLE, default, read, takes, lambda value: 0 <= value <= 1, **options
    )


def boolean(default: bool, **options: Unpack[SettingOptions]) -> Setting[bool]:
    def read(text: str) -> bool:
        if text.lower() not in ("true", "false"):
            raise ValueError
        return text.lower() == "true"

    return Setting(ConfigType.BOOLEAN, default, read, "true or false", **options)


def string(**options: Unpack[SettingOptions]) -> Setting[str | None]:
    """Text, or None where it is empty or not set."""
    return Setting(ConfigType.STRING, None, lambda text: text or None, "text", **options)


def choice(
    default: str, *others: str, read: Callable[[str], str] = str, **options: Unpack[SettingOptions]
) -> Setting[str]:
    allowed = (default, *others)
    takes = f"one of {', '.join(filter(None, allowed))}" + (", or empty" if "" in allowed else "")
    return Setting(
        ConfigType.STRING, default, read, takes, lambda value: value in allowed, **options
    )


def strings(
    *default: str, among: Iterable[str] = (), empty: bool = True, **options: Unpack[SettingOptions]
) -> Setting[tuple[str, ...]]:
    allowed = tuple(among)

    def allows(items: tuple[str, ...]) -> bool:
        return (empty or bool(items)) and (not allowed or all(item in allowed for item in items))

    takes = "a list" if empty else "a non-empty list"
    takes += f" of {', '.join(allowed)}" if allowed else ""
    return Setting(ConfigType.LIST, default, split, takes, allows, **options)
