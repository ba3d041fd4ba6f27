"""Numbers as people write them, respelt as JSON without a change to their digits."""

import re
import unicodedata

_GROUP_MARKS = " '\u2019"


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group}{_GROUP_MARKS}])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal}]?\d)(?P<whole>\d*|{grouped})"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_ACCOUNTED = re.compile(r"\((.+)\)|(.+)-")
# As a number each would lose something: a leading zero, a plus, or digits beyond 64 bits.
_CODE = re.compile(r"-?0\d+|\+\d{7,}|-?\d{19,}", re.ASCII)
# Addresses, telephone numbers and footnotes also look like this.
_DOUBTFUL = re.compile(r"\d+(\.\d{3}){2,}|\d+( \d{3})+|\(\d+\)|\d+-")


def readings(cell: str) -> dict[str, str]:
    """The cell as a JSON number, for each decimal mark under which it is one."""
    if not cell.isascii() and not any(each.isnumeric() and not each.isdecimal() for each in cell):
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if accounted := _ACCOUNTED.fullmatch(cell):
        cell = f"-{accounted[1] or accounted[2]}"
    found = {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(cell):
            sign, whole, group, fraction, exponent = match.groups("")
            whole = (whole.replace(group, "") if group else whole).lstrip("0") or "0"
            found[mark] = f"{sign.lstrip('+')}{whole}{fraction and '.'}{fraction}{exponent}"
    return found


def as_key(number: str) -> str:
    """Tools save 12 as 12.0, which must not become another key."""
    whole, _, fraction = number.partition(".")
    return number if fraction.strip("0") else whole


def is_code(cell: str) -> bool:
    return _CODE.fullmatch(cell) is not None


def is_doubtful(cell: str) -> bool:
    """Whether the cell is a number only in a column of numbers."""
    return _DOUBTFUL.fullmatch(cell) is not None
