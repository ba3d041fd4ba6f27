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
# As a number each would lose something: a leading zero, the plus of a telephone number, digits
# beyond 64 bits, or the letter of a part's number.
_CODE = re.compile(
    r"[-+(]?0\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?[-)]?|\+\d{7,}|\+\d{1,3}(?:[ .]\d{3}){2,}"
    r"|-?\d{19,}|[-+]?\d+[eE]\d+",
    re.ASCII,
)
_PAIR = re.compile(r"-?\d+,\d+")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "infinity": "Infinity"}
_NOT_FINITE |= {"-inf": "-Infinity", "-infinity": "-Infinity"}
# Addresses, telephone numbers and footnotes also look like this.
_DOUBTFUL = re.compile(r"\d+(\.\d{3}){2,}|\d+( \d{3})+|\(\d+\)|\d+-")


def readings(cell: str) -> dict[str, str]:
    """The cell as a JSON number, for each decimal mark under which it is one."""
    cell = _normalized(cell)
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
    return _CODE.fullmatch(_normalized(cell)) is not None


def is_pair(cell: str) -> bool:
    """Whether the cell may as well be a list of two whole numbers."""
    return _PAIR.fullmatch(cell) is not None


def not_finite(cell: str) -> str | None:
    """JSON has no number for these. Spark reads them from this text."""
    return _NOT_FINITE.get(cell.lower())


def is_doubtful(cell: str) -> bool:
    """Whether the cell is a number only in a column of numbers."""
    return _DOUBTFUL.fullmatch(cell) is not None


def _normalized(cell: str) -> str:
    if cell.isascii() or any(each.isnumeric() and not each.isdecimal() for each in cell):
        return cell
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
