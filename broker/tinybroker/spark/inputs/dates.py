"""Dates and times as people write them, respelt as ISO 8601 or as a record's timestamp."""

import contextlib
import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

import dateutil.parser

from tinybroker.spark.inputs.model import DEFAULT_CENTURY_START, BadValueError, ReadOptions, quoted

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    r"(?:(?P<year_first>\d{4}[-/.]\d\d?[-/.]\d\d?)"
    r"|(?P<dotted>\d\d?\.\d\d?\.\d{4})"
    r"|(?P<unordered>\d\d?[-/]\d\d?[-/]\d{4}|\d\d?/\d\d?/\d\d)"
    rf"|(?P<named>\d\d?[- ]{_MONTH}[- ]\d{{4}}|\d\d?-{_MONTH}-\d\d|{_MONTH} \d\d?,? \d{{4}}))"
    r"(?:(?:T|,? )(?P<clock>\d\d?:\d\d(?::\d\d)?)(?:[.,](?P<fraction>\d+))?"
    r"(?P<suffix>(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?))?",
    re.ASCII | re.IGNORECASE,
)
_SHORT_YEAR = re.compile(rf"\d\d?(?:/\d\d?/|-{_MONTH}-)\d\d(?!\d)", re.ASCII | re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:T(?!24)\d\d:\d\d:\d\d(?:\.\d+)?Z?)?", re.ASCII)
_EVERY_ORDER = ("dmy", "mdy", "ymd")
_PLAIN_CLOCK = re.compile(r"\d\d:\d\d(:\d\d)?(Z|[-+][\d:]+)?")
_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_DAY_MS = 86_400_000
_MS_PER_UNIT = {"s": Decimal(1000), "ms": Decimal(1), "us": Decimal("1e-3"), "ns": Decimal("1e-6")}
# 2001 to 2099: a number is in this range in one unit at most, and 20240131 is in none.
_LIKELY_MS = (10**12, 4_102_444_800_000)
_LAST_MS = 253_402_300_799_999


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def has_short_year(cell: str) -> bool:
    return _SHORT_YEAR.match(cell) is not None


def century_note(century_start: int) -> str:
    return (
        f"a year of two digits is taken to be from {century_start} to {century_start + 99}; "
        "--century-start YEAR moves that"
    )


def readings(cell: str, century_start: int = DEFAULT_CENTURY_START) -> dict[str, str]:
    """The cell in ISO 8601, for each order of day, month and year in which it is a date.

    A time with an offset is given in UTC. One without stays as it is.
    """
    if _ISO.fullmatch(cell):  # the usual case, at a tenth of the cost
        with contextlib.suppress(ValueError):
            datetime.fromisoformat(cell)
            return dict.fromkeys(_EVERY_ORDER, cell)
    match = _DATE.fullmatch(cell)
    if match is None:
        return {}
    found = {}
    spelt: dict[date, str] = {}
    for order, day in _days(match, century_start).items():
        with contextlib.suppress(ValueError, OverflowError):
            found[order] = spelt[day] = spelt.get(day) or _spelt(day, match)
    return found


def iso(cell: str, order: str | None, century_start: int) -> str:
    found = readings(cell, century_start)
    if order is None:
        likely = {text for each, text in found.items() if each != "ymd"}
        if len(likely) > 1:
            raise BadValueError(
                f"{quoted(cell)} may have the day or the month first; "
                "say which with --date-order dmy or --date-order mdy"
            )
        if likely:
            return likely.pop()
    elif order in found:
        return found[order]
    hint = f" in the order {order}; see --date-order" if found and order else ""
    raise BadValueError(f"{quoted(cell)} is not a date{hint}")


def timestamp_ms(cell: str | None, options: ReadOptions) -> int:
    """A record's timestamp, from a date, a time or a count since 1970."""
    try:
        if cell is None:
            raise BadValueError("it is empty")
        if _NUMBER.fullmatch(cell := cell.strip()):
            ms = _counted_ms(Decimal(cell), options)
        else:
            spelt = iso(cell, options.date_order, options.century_start)
            ms = _placed_ms(datetime.fromisoformat(spelt), options)
        # Kafka has no negative timestamps, and to the producer 0 means now.
        if not 0 < ms <= _LAST_MS:
            raise BadValueError(f"{quoted(cell)} is not after 1970 began and before 10000")
    except (BadValueError, OverflowError) as error:
        raise BadValueError(f"timestamp {options.timestamp!r}: {error}") from None
    return ms


def _days(match: re.Match[str], century_start: int) -> dict[str, date]:
    def full(year: str) -> int:
        return int(year) if len(year) == 4 else century_start + (int(year) - century_start) % 100

    if named := match["named"]:
        if has_short_year(named):
            named = f"{named[:-2]}{full(named[-2:])}"
        with contextlib.suppress(ValueError):
            day = dateutil.parser.parse(named, dayfirst=True).date()
            return dict.fromkeys(_EVERY_ORDER, day)
        return {}
    parts = re.split("[-/.]", match["year_first"] or match["dotted"] or match["unordered"])
    found = {}
    for order in _EVERY_ORDER:
        spelling = order if match["unordered"] else "dmy" if match["dotted"] else "ymd"
        year, month, number = (parts[spelling.index(each)] for each in "ymd")
        with contextlib.suppress(ValueError):
            found[order] = date(full(year), int(month), int(number))
    return found


def _spelt(day: date, match: re.Match[str]) -> str:
    if match["clock"] is None:
        return day.isoformat()
    clock = f"{match['clock']}{match['suffix'].upper()}"
    parse = datetime.fromisoformat if _PLAIN_CLOCK.fullmatch(clock) else dateutil.parser.parse
    moment = parse(f"{day.isoformat()} {clock}")
    zone = "" if moment.tzinfo is None else "Z"
    moment = moment.astimezone(UTC).replace(tzinfo=None) if zone else moment
    fraction = f".{match['fraction']}" if match["fraction"] else ""
    return f"{moment.isoformat()}{fraction}{zone}"


def _counted_ms(count: Decimal, options: ReadOptions) -> int:
    if options.epoch_unit == "spreadsheet":
        moment = _SPREADSHEET_EPOCH + timedelta(milliseconds=round(count * _DAY_MS))
        return _placed_ms(moment, options)
    if options.epoch_unit is not None:
        return int(count * _MS_PER_UNIT[options.epoch_unit])
    for factor in _MS_PER_UNIT.values():
        if _LIKELY_MS[0] <= count * factor < _LIKELY_MS[1]:
            return int(count * factor)
    raise BadValueError(f"the unit of {count} is unclear; name it with --epoch-unit")


def _placed_ms(moment: datetime, options: ReadOptions) -> int:
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone(options.timezone))
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise BadValueError(
                f"clocks in {options.timezone} skip or repeat {moment:%Y-%m-%d %H:%M}; "
                "write it with its offset"
            )
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def zone(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)
