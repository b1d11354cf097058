"""Times as people, databases and converters write them, as milliseconds since 1970."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

from stream_svm.errors import BadUsage
from stream_svm.messages.faults import quote

_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_USUAL = {"--T::", "-- ::"}
"""Every third character of the usual ISO 8601, from the fifth. Unchecked, `fromisoformat` would
also find a clock in a count of milliseconds, or in a date's offset."""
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
        usual = _from_usual([value], zone) if value[4:17:3] in _USUAL else None
        return usual[0] if usual else _from_text(value.strip().upper(), zone)
    if type(value) is int or type(value) is float:
        return _from_number(value)
    while type(value) is dict and len(value) == 1 and value.keys() <= _WRAPPERS:
        [value] = value.values()
        if type(value) is not dict:
            return parse_time(value, zone)
    return None


def parse_times(values: Sequence[Any], zone: tzinfo) -> list[int | None]:
    """`parse_time` of each value, with a short cut for a column of the usual ISO 8601."""
    shapes = {value[4:17:3] if type(value) is str else None for value in values}
    usual: Any = shapes <= _USUAL and _from_usual(values, zone)
    return usual or list(map(parse_time, values, repeat(zone)))


def _from_usual(texts: Sequence[str], zone: tzinfo) -> list[int] | None:
    offset: Any = zone.utcoffset
    try:
        spans = [
            moment - _EPOCH if moment.tzinfo else moment - _LOCAL_EPOCH - offset(moment)
            for moment in map(datetime.fromisoformat, texts)
        ]
    except ValueError:
        return None
    return [
        span.days * 86_400_000 + span.seconds * 1000 + span.microseconds // 1000 for span in spans
    ]


def _from_number(number: float) -> int | None:
    """Seconds, ms, µs or ns. Size tells them apart for every time from March 1973 to 5138."""
    size = abs(number)
    if size < 10**11:
        return round(number * 1_000_000) // 1000  # Rounded, as 0.123 may be stored as 0.12299.
    if size < 10**14:
        return int(number // 1)
    if size < 10**17:
        return int(number) // 1000
    return int(number) // 1_000_000 if size < 10**20 else None


def _from_text(text: str, zone: tzinfo) -> int | None:
    if _NUMBER.fullmatch(text):
        return _from_number(float(text) if "." in text or "E" in text else int(text))
    if not (found := _ISO.fullmatch(text)):
        return None
    clock, late = found["clock"] or "00", 0
    if re.fullmatch(r"24[0:.,]*", clock):  # The end of the day.
        clock, late = "23:59:59", 1000
    elif clock[5:8] == ":60":  # A leap second.
        clock, late = clock[:6] + "59" + clock[8:], 1000
    offset = found["offset"] or ("Z" if found["utc"] else "")
    usual = _from_usual([f"{found['date']}T{clock}{offset}"], zone)
    return usual[0] + late if usual else None
