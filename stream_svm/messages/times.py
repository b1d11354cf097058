"""Times as people, spreadsheets, databases and converters write them, as milliseconds since 1970.

Every time is read here, whatever its source and whichever option names its field.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from stream_svm.errors import BadUsage
from stream_svm.messages.faults import kind_of, quote
from stream_svm.spelling import ascii_digits

logger = logging.getLogger(__name__)

_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_USUAL = {"--T::", "-- ::"}
"""Every third character of the usual ISO 8601, from the fifth. Unchecked, `fromisoformat` would
also find a clock in a count of milliseconds, or in a date's offset."""
_NUMBER = re.compile(r"[-+]?[0-9]{1,20}(?:\.[0-9]{0,30})?(?:E[-+]?[0-9]{1,2})?")
_ISO = re.compile(
    r"""(?P<date> \d{4}-\d\d-\d\d | \d{4}-?W\d\d-?\d | \d{8} )
    (?: (?: [T_] | \ + | (?<=\d{8}) ) (?P<clock> \d\d (?::?\d\d (?::?\d\d (?:[.,]\d+)? )? )? ) )?
    \ ?(?P<utc> Z | UTC | GMT )?
    (?: (?P<offset> [-+]\d\d (?::?\d\d){0,2} ) (?: \ [A-Z]{3,5} | \[[-+\w/]+\] )? | \[UTC\] )?""",
    re.VERBOSE | re.ASCII,
)
_WRITTEN = re.compile(
    r"""(?: (?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?\ + )?
    (?P<a> [0-9]{1,4} | [A-Z]{3,9} ) (?P<mark> [-/.\ ] ) \ ?
    (?P<b> [0-9]{1,2} | [A-Z]{3,9} ) [-/.,\ ] \ ?
    (?P<c> [0-9]{1,4} )
    (?: (?:,?\s+|T|:) (?P<hour>[0-9]{1,2}) (?P<rest> (?::[0-9]{2}){1,2} (?:[.,][0-9]+)? )
        (?: \s? (?P<half>[AP])\.?M\.? )? (?P<zone>.*) )?""",
    re.VERBOSE,
)
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, 9)
}
_WRAPPERS = {"long", "int", "double", "string", "array", "$date", "$numberLong"}
"""The one key of the object in which Avro's JSON puts a union's value, and MongoDB's a date."""
_INSTANTS = [("seconds", "nanos"), ("epochSecond", "nano")]
_INSTANTS += [("seconds", "nanoseconds"), ("_seconds", "_nanoseconds")]
"""The members of an instant from Protobuf, Jackson and Firestore."""
_DAY_COUNTS = range(10_000_000, 80_000_000)
"""The times that today's dates give as days since 1900 or 1970, if they are read as seconds."""
_DIGIT_DATES = {6: ["%y%m%d", "%Y%m"], 8: ["%d%m%Y", "%m%d%Y", "%y%m%d%H"], 10: ["%Y%m%d%H"]}
"""By their length, the dates in digits that cannot be told from a count of seconds."""


def time_zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise BadUsage(
            f"--timezone: no zone is named {quote(name)}; use a name such as Europe/Paris or UTC"
        ) from None


class TimeReader:
    """Reads the times of the field `name`. `zone` is for those that have none.

    An hour that the zone's clocks repeat is read as the first one.

    >>> TimeReader("at", UTC).read_all(["1970-01-01 02:00:01.5+02", 1.5, "2 Jan 1970", "soon"])
    [1500, 1500, 86400000, None]
    """

    def __init__(
        self,
        name: str,
        zone: tzinfo,
        compact: bool = True,
        notify: Callable[[str], None] = logger.warning,
    ) -> None:
        self.name, self._zone, self._notify = name, zone, notify
        self.compact = compact
        """Whether digits that spell a date, such as 20240301, are that date and not a count."""
        self.day_first: bool | None = None
        """The order of 01/03/2024. Until a table's column shows it, such a date is unreadable."""
        self._may_be_days = True

    def read_all(self, values: Sequence[Any]) -> list[int | None]:
        """`read` of each value, with short cuts for the usual ISO 8601 and the usual counts."""
        kinds, times = set(map(type, values)), None
        if kinds == {str} and {value[4:17:3] for value in values} <= _USUAL:
            times = self._from_usual(values)
        elif kinds == {int} and (low := min(values)) >= 10**8 and max(values) < 10**11:
            times = [seconds * 1000 for seconds in values]
        elif kinds == {int} and low >= 10**12 and max(values) < 10**13:
            times = list(values)
        found: Any = times or list(map(self.read, values))
        if self._may_be_days:
            self._warn_of_days(values, found)
        return found  # type: ignore[no-any-return]

    def read(self, value: object) -> int | None:
        """Milliseconds since 1970, rounded down, or None if the value is not a time."""
        while type(value) is dict and len(value) == 1 and value.keys() <= _WRAPPERS:
            [value] = value.values()
        if type(value) is str:
            usual = self._from_usual([value]) if value[4:17:3] in _USUAL else None
            return usual[0] if usual else self._from_text(_tidied(value))
        if type(value) is int or type(value) is float:
            return self._from_number(value, is_text=False)
        if type(value) is list or type(value) is tuple:
            return self._from_list(value)
        return _from_instant(value) if type(value) is dict else None

    def refusal(self, value: object) -> str:
        """What an unreadable value is, and what to write instead. It follows "the time is"."""
        shown = kind_of(value) if isinstance(value, dict | list) else quote(str(value))
        if self.day_first is None and is_ambiguous(str(value)):
            return f"{shown}, and nothing shows which part is the day; put the year first"
        return f"{shown}; write it like 2024-03-25T14:05:00Z, or as seconds since 1970"

    def _warn_of_days(self, values: Sequence[Any], times: list[int | None]) -> None:
        """Only the field's first times are judged, as a count of seconds may pass through these."""
        known = {time: value for value, time in zip(values, times, strict=True) if time is not None}
        self._may_be_days = not known
        texts = {time: str(value) for time, value in known.items()}
        if not texts or not _NUMBER.fullmatch(first := next(iter(texts.values()))):
            return
        if all(time in _DAY_COUNTS for time in known):
            doubt = "count days, as a spreadsheet's serial dates do"
        elif all(_may_be_a_date(text, time) for time, text in texts.items()):
            doubt = "are the digits of dates"
        else:
            return
        self._notify(
            f"the times in {quote(self.name)}, such as {first}, are read as seconds since 1970; "
            f"if they {doubt}, write them as dates, like 2024-03-25 14:05:00"
        )

    def _from_usual(self, texts: Sequence[str]) -> list[int] | None:
        offset: Any = self._zone.utcoffset
        try:
            spans = [
                moment - _EPOCH if moment.tzinfo else moment - _LOCAL_EPOCH - offset(moment)
                for moment in map(datetime.fromisoformat, texts)
            ]
        except ValueError:
            return None
        return [s.days * 86_400_000 + s.seconds * 1000 + s.microseconds // 1000 for s in spans]

    def _from_number(self, number: float, is_text: bool) -> int | None:
        long = 19e12 < number < 21e12 or 19e15 < number < 21e15 or 19e18 < number < 21e18
        if not (self.compact and (long or 19e6 < number < 21e6 or 19e10 < number < 21e10)):
            return _from_count(number)
        digits = str(int(number))
        clock = f"{digits[8:14] or '00'}.{digits[14:]}".rstrip(".")
        if not (date := number == int(number) and self._from_usual([f"{digits[:8]}T{clock}"])):
            return None if long else _from_count(number)  # A long count would be after 2500.
        # A date with hours and minutes has as many digits as the milliseconds of 1976.
        return date[0] if is_text or len(digits) != 12 else None

    def _from_text(self, text: str) -> int | None:
        if _NUMBER.fullmatch(text):
            return self._from_number(float(text) if "." in text or "E" in text else int(text), True)
        if not (found := _ISO.fullmatch(text) or _ISO.fullmatch(self._as_iso(text))):
            return None
        clock, late = found["clock"] or "00", 0
        if re.fullmatch(r"24[0:.,]*", clock):  # The end of the day.
            clock, late = "23:59:59", 1000
        elif clock[5:8] == ":60":  # A leap second.
            clock, late = clock[:6] + "59" + clock[8:], 1000
        offset = found["offset"] or ("Z" if found["utc"] else "")
        usual = self._from_usual([f"{found['date']}T{clock}{offset}"])
        return usual[0] + late if usual else None

    def _as_iso(self, text: str) -> str:
        """A date as people write it, in ISO 8601. Empty if it is none, or is ambiguous."""
        if not (found := _WRITTEN.fullmatch(text)) or not (date := self._year_first(found)):
            return ""
        year, month, day = date
        if len(year) == 2:
            year = ("19" if year >= "69" else "20") + year  # As POSIX has it.
        hour = int(found["hour"] or 0)
        if found["half"]:
            if hour > 12:
                return ""
            hour = hour % 12 + 12 * (found["half"] == "P")
        clock = f"{hour:02}{found['rest'] or ''}{found['zone'] or ''}"
        return f"{year}-{_MONTH_NUMBERS.get(month, month):0>2}-{day:0>2}T{clock}"

    def _year_first(self, date: re.Match[str]) -> tuple[str, str, str] | None:
        a, b, c = date.group("a", "b", "c")
        if a.isdigit() and len(a) == 4:
            return a, b, c
        if date["mark"] == "-" and (a + b).isdigit() and len(a) == len(c) == 2:
            return None  # Either end of 24-03-25 may be the year.
        if not _needs_order(date):
            return (c, a, b) if a.isalpha() else (c, b, a)
        day_first = _order_of(date) if self.day_first is None else self.day_first
        return None if day_first is None else (c, b, a) if day_first else (c, a, b)

    def _from_list(self, parts: Sequence[Any]) -> int | None:
        """Jackson's local date or time: year, month, day, hour, minute, second and nanosecond."""
        if set(map(type, parts)) == {int} and 3 <= len(parts) <= 7 and parts[0] >= 1000:
            with suppress(ValueError, OverflowError):
                microseconds = [nanoseconds // 1000 for nanoseconds in parts[6:]]
                return self.read(datetime(*parts[:6], *microseconds).isoformat())
        return None


def order_shown(text: str) -> bool | None:
    """Whether the day comes first, if the text is a date like 25/03/2024 or 03/25/2024."""
    date = _unordered_date(text)
    return _order_of(date) if date else None


def is_ambiguous(text: str) -> bool:
    """True of 01/03/2024, which may be in January or in March."""
    date = _unordered_date(text)
    return bool(date and 1 <= int(date["a"]) <= 12 and 1 <= int(date["b"]) <= 12)


def _unordered_date(text: str) -> re.Match[str] | None:
    date = None if text[:4].isdigit() else _WRITTEN.fullmatch(_tidied(text))
    return date if date and _needs_order(date) else None


def _needs_order(date: re.Match[str]) -> bool:
    """A date with points starts with the day, and a month's name settles the order too."""
    a, b = date.group("a", "b")
    return date["mark"] != "." and (a + b).isdigit() and int(a) != int(b)


def _order_of(date: re.Match[str]) -> bool | None:
    low, high = sorted(map(int, date.group("a", "b")))
    return int(date["a"]) == high if 1 <= low <= 12 < high <= 31 else None


def _tidied(text: str) -> str:
    return ascii_digits(text).strip().upper()


def _may_be_a_date(text: str, time: int) -> bool:
    """Whether digits that were read as this many milliseconds since 1970 also spell a date."""
    for form in _DIGIT_DATES.get(len(text), ()) if text.lstrip("0") + "000" == str(time) else ():
        with suppress(ValueError):
            if 1900 <= datetime.strptime(text, form).year < 2100:
                return True
    return False


def _from_count(number: float) -> int | None:
    """Seconds, ms, µs or ns. Size tells them apart for every time from March 1973 to 5138."""
    size = abs(number)
    if size < 10**11:
        return round(number * 1_000_000) // 1000  # Rounded, as 0.123 may be stored as 0.12299.
    if size < 10**14:
        return int(number // 1)
    if size < 10**17:
        return int(number) // 1000
    return int(number) // 1_000_000 if size < 10**20 else None


def _from_instant(members: dict[Any, Any]) -> int | None:
    for seconds, nanos in _INSTANTS:
        if seconds in members and members.keys() <= {seconds, nanos}:
            with suppress(ValueError, TypeError, OverflowError):
                time = int(members[seconds]) * 1000 + int(members.get(nanos) or 0) // 1_000_000
                return time if abs(time) < 10**14 else None
    return None
