"""What the broker's, a topic's and a group's settings have in common."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

from tinybroker.config.setting import ConfigError, Setting


class ConfigTable:
    """Frozen values for the `Setting`s that a subclass declares."""

    SETTINGS: ClassVar[Mapping[str, Setting[Any]]]
    """By name, and by each synonym."""

    given: Mapping[str, str]
    """The text of each value that was set, under the name that was used."""

    def __init_subclass__(cls) -> None:
        cls.SETTINGS = {
            name: row
            for base in reversed(cls.__mro__)
            for row in vars(base).values()
            if isinstance(row, Setting)
            for name in (row.name, *row.synonyms)
        }

    @classmethod
    def _of(cls, values: Mapping[str, object], given: Mapping[str, str]) -> Self:
        table = cls()
        vars(table).update({row.attribute: row.default for row in cls.SETTINGS.values()})
        vars(table).update(values, given=MappingProxyType(dict(given)))
        return table

    def is_set(self, name: str) -> bool:
        """Whether the value was chosen, under this name or a synonym, and is not a default."""
        row = self.SETTINGS[name]
        return any(each in self.given for each in (row.name, *row.synonyms))

    def value(self, name: str) -> Any:
        return getattr(self, self.SETTINGS[name].attribute)

    def require_order(self, lesser: str, greater: str) -> None:
        low, high = self.value(lesser), self.value(greater)
        if low > high:
            raise ConfigError(f"{lesser} ({low}) cannot be greater than {greater} ({high})")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.given)})"  # a value may be a secret


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    import difflib

    spelt = name[:200].lower().replace("_", ".").replace("-", ".")
    nearest = difflib.get_close_matches(spelt, list(known), n=1)
    return f". Did you mean {nearest[0]}?" if nearest else ""
