"""A table's time column: times as messages have them, and dates as spreadsheets save them."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from itertools import chain

import numpy as np

from stream_svm.errors import Fatal, Fault, Reason
from stream_svm.files import numbers
from stream_svm.files.columns import Notify
from stream_svm.messages.faults import quote
from stream_svm.messages.times import parse_time, parse_times

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, 9)
}
_DATE = re.compile(
    r"""(?: (?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ + )?
    (?P<a> [0-9]{1,4} | [a-z]{3,9} ) (?P<mark> [-/.\ ] ) \ ?
    (?P<b> [0-9]{1,2} | [a-z]{3,9} ) [-/.,\ ] \ ?
    (?P<c> [0-9]{1,4} )
    (?: (?:,?\s+|t) (?P<hour>[0-9]{1,2}) (?P<rest> (?::[0-9]{2}){1,2} (?:[.,][0-9]+)? )
        (?: \s? (?P<half>[ap])\.?m\.? )? (?P<zone>.*) )?""",
    re.VERBOSE,
)
_MARCH_1973 = 10**11


class TimeColumn:
    """`whole` gives every cell of the column, and is called only to tell days from months."""

    def __init__(
        self, name: str, zone: tzinfo, notify: Notify, whole: Callable[[], Iterable[str]]
    ) -> None:
        self._name, self._zone, self._notify, self._whole = name, zone, notify, whole
        self._day_first: bool | None = None
        self._warned = False

    def read(self, cells: Sequence[str], faults: dict[int, Fault]) -> list[str | None]:
        """Each time as ISO 8601 in UTC. A cell that is unreadable adds a fault, by position."""
        times = parse_times(cells, self._zone)
        for i, cell in enumerate(cells):
            if cell and times[i] is None:
                times[i] = parse_time(self._respelled(cell, cells), self._zone)
            if cell and times[i] is None:
                detail = (
                    f"the time in column {quote(self._name)} is {quote(cell)}; "
                    "write it like 2024-03-25 14:05:00"
                )
                faults.setdefault(i, Fault(Reason.BAD_TIME, detail))
        self._mention_misleading(cells, times)
        moments = np.array([time or 0 for time in times], "datetime64[ms]")
        texts = np.datetime_as_string(moments, timezone="UTC").tolist()
        return [None if time is None else text for time, text in zip(times, texts, strict=True)]

    def _respelled(self, cell: str, batch: Sequence[str]) -> str | float | None:
        """The cell as a message would have it."""
        if not (found := _DATE.fullmatch(cell.lower())):
            mark = numbers.proven_mark([cell])
            return numbers.parse(cell, mark) if mark else None
        a, b, c = found.group("a", "b", "c")
        if a.isdigit() and len(a) == 4:
            year, month, day = a, b, c
        elif a.isalpha() or not (b.isalpha() or self._is_day_first(found, batch)):
            year, month, day = c, a, b
        else:
            year, month, day = c, b, a
        if len(year) == 2:
            year = ("19" if year >= "69" else "20") + year  # As POSIX has it.
        hour = int(found["hour"] or 0)
        if found["half"]:
            if hour > 12:
                return None
            hour = hour % 12 + 12 * (found["half"] == "p")
        date = f"{year}-{_MONTH_NUMBERS.get(month, month):0>2}-{day:0>2}"
        return f"{date}T{hour:02}{found['rest'] or ''}{found['zone'] or ''}"

    def _is_day_first(self, date: re.Match[str], batch: Sequence[str]) -> bool:
        """Dates with points start with the day. Among others, the first that can tell decides."""
        if date["mark"] == "." or int(date["a"]) == int(date["b"]):
            return True
        if self._day_first is None:
            orders = map(_order_shown, chain(batch, self._whole()))
            self._day_first = next((order for order in orders if order is not None), None)
        if self._day_first is None:
            raise Fatal(
                f"column {quote(self._name)} has {quote(date[0])}, and nothing shows whether the "
                "day or the month comes first; save the dates with the year first, as in 2024-03-25"
            )
        return self._day_first

    def _mention_misleading(self, cells: Sequence[str], times: list[int | None]) -> None:
        """A spreadsheet's count of days, and 20240325, would pass for seconds."""
        cell, time = cells[0], times[0]
        if self._warned or time is None or not numbers.resembles_number(cell):
            return
        if time < _MARCH_1973 or "E+" in cell:
            self._warned = True
            self._notify(
                f"column {quote(self._name)} has {quote(cell)}, which is read as a count since "
                f"1970, giving {np.datetime64(time, 'ms')}; if that is wrong, save the column as "
                "dates, as in 2024-03-25 14:05:00"
            )


def _order_shown(cell: str) -> bool | None:
    """Whether the day comes first, if the cell is a date that can be read only one way."""
    found = _DATE.fullmatch(cell.strip().lower())
    if not found or found["mark"] == "." or not (found["a"] + found["b"]).isdigit():
        return None
    low, high = sorted(map(int, found.group("a", "b")))
    return int(found["a"]) == high if 1 <= low <= 12 < high <= 31 else None
