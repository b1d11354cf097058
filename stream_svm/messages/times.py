"""Times as people, databases and converters write them, as milliseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from stream_svm.errors import BadUsage
from stream_svm.messages.faults import quote

_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
_NUMBER = re.compile(r"[-+]?[0-9]{1,20}(?:\.[0-9]{0,30})?(?:E[-+]?[0-9]{1,2})?")
_ISO = re.compile(
    r"""(?P<date> \d{4}-\d\d-\d\d | \d{4}-?W\d\d-?\d | \d{8} )
    (?: (?:T|\ +) (?P<clock> \d\d (?::?\d\d (?::?\d\d (?:[.,]\d+)? )? )? ) )?
    \ ?(?P<utc> Z | UTC | GMT )?
    (?: (?P<offset> [-+]\d\d (?::?\d\d){0,2} ) (?: \ [A-Z]{3,5} | \[[-+\w/]+\] )? | \[UTC\] )?""",
    re.VERBOSE | re.ASCII,
)
_WRAPPERS = {"long", "int", "double", "string", "$date", "$numberLong"}
"""The one key of the object in which Avro's JSON puts a union's value, and MongoDB's a date."""


def time_zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise BadUsage(
            f"--timezone: no zone is named {quote(name)}; use a name such as Europe/Paris or UTC"
        ) from None


def parse_time(value: object, zone: tzinfo) -> int | None:
    """Milliseconds since 1970, rounded down, or None if the value is not a time.

    `zone` is for text that has none. An hour that its clocks repeat is read as the first one.

    >>> parse_time("1970-01-01 02:00:01.5+02", UTC), parse_time(1.5, UTC)
    (1500, 1500)
    """
    if type(value) is str:
        if len(value) > 18 and value[4] == "-" and value[13] == ":" and value[10] in "T ":
            try:
                return to_millis(datetime.fromisoformat(value), zone)
            except ValueError:
                pass
        return _from_text(value.strip().upper(), zone)
    if type(value) is int:
        return _from_number(value)
    if type(value) is float:
        return _from_text(repr(value).upper(), zone)  # Its digits, as a file would have them.
    while type(value) is dict and len(value) == 1 and value.keys() <= _WRAPPERS:
        [value] = value.values()
        if type(value) is not dict:
            return parse_time(value, zone)
    return None


def to_millis(moment: datetime, zone: tzinfo) -> int:
    if moment.tzinfo:
        return (moment - _EPOCH) // _MILLISECOND
    return (moment - _LOCAL_EPOCH - (zone.utcoffset(moment) or timedelta())) // _MILLISECOND


def _from_number(number: int | Decimal) -> int | None:
    """Seconds, ms, µs or ns. Size tells them apart for every time from March 1973 to 5138."""
    size = abs(int(number))
    if size < 10**11:
        return int(number * 1000)
    if size < 10**14:
        return int(number)
    if size < 10**17:
        return int(number // 1000)
    return int(number // 1_000_000) if size < 10**20 else None


def _from_text(text: str, zone: tzinfo) -> int | None:
    if _NUMBER.fullmatch(text):
        return _from_number(Decimal(text))
    if not (found := _ISO.fullmatch(text)):
        return None
    clock, late = found["clock"] or "00", 0
    if re.fullmatch(r"24[0:.,]*", clock):  # The end of the day.
        clock, late = "23:59:59", 1000
    elif clock[5:8] == ":60":  # A leap second.
        clock, late = clock[:6] + "59" + clock[8:], 1000
    offset = found["offset"] or ("Z" if found["utc"] else "")
    try:
        return to_millis(datetime.fromisoformat(f"{found['date']}T{clock}{offset}"), zone) + late
    except ValueError:
        return None
