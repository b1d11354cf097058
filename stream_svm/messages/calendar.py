"""Calendar features: the hour and weekday of an example's time, and of its `--datetime` fields."""

from collections.abc import Sequence
from copy import copy, deepcopy
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_svm.errors import Fault, Reason
from stream_svm.limits import NO_TIME
from stream_svm.messages.faults import quote
from stream_svm.messages.layout import lookup, remove
from stream_svm.messages.times import TimeReader, time_zone
from stream_svm.options import ModelOptions

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_DAY_MS = 86_400_000
_QUARTER_MS = 900_000
"""Every zone in use is a whole number of quarter hours from UTC."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def take_times(
    options: ModelOptions, rows: list[Any]
) -> tuple[list[Any], NDArray[np.int64], dict[int, Fault]]:
    """For rows that hold their time among their features: the rest, the times, and the faults."""
    times, name = np.full(len(rows), NO_TIME), options.time_field
    if not name:
        return rows, times, {}
    found, faults = _times_of(name, rows, options, "--time-field", Reason.BAD_TIME)
    rows = [deepcopy(row) if "." in name else copy(row) for row in rows]
    for row in (row for row in rows if type(row) is dict):
        remove(row, name, ".")
    times[list(found)] = list(found.values())
    return rows, times, faults


def add_calendar(
    options: ModelOptions, features: Sequence[Any], times: NDArray[np.int64]
) -> tuple[Sequence[Any], dict[int, Fault]]:
    """Each example's features with those of the calendar, and the faults. A list gets none."""
    faults: dict[int, Fault] = {}
    if options.time_field and options.time_field not in options.ignore:
        quarters = (times // _QUARTER_MS).tolist()
        added = {
            q: _hour_and_weekday(options.time_field, options.timezone, q) for q in set(quarters)
        }
        features = [
            own | added[quarter] if type(own) is dict else own
            for own, quarter in zip(features, quarters, strict=True)
        ]
    for name in options.datetime:
        found, unread = _times_of(name, features, options, "--datetime", Reason.BAD_FEATURE)
        features, faults, now = list(features), faults | unread, times.tolist()
        for i, then in found.items():
            calendar = _hour_and_weekday(name, options.timezone, then // _QUARTER_MS)
            features[i] = features[i] | calendar
            if now[i] != NO_TIME:
                features[i][f"{name}.age"] = (now[i] - then) / _DAY_MS
    return features, faults


def _times_of(
    name: str, rows: Sequence[Any], options: ModelOptions, option: str, reason: Reason
) -> tuple[dict[int, int], dict[int, Fault]]:
    """By position, the time of each row that has the field, or else its fault."""
    given = {i: _plain(lookup(row, name)) for i, row in enumerate(rows) if type(row) is dict}
    given = {i: value for i, value in given.items() if value not in (None, "")}
    reader = _reader(name, options.timezone, not options.legacy_input)
    times, faults = {}, {}
    for (i, value), time in zip(given.items(), reader.read_all(list(given.values())), strict=True):
        if time is None:
            problem = f"{quote(name)} is not a time, but {option} names it"
            faults[i] = Fault(reason, f"feature {problem}: it is {reader.refusal(value)}")
        else:
            times[i] = time
    return times, faults


@lru_cache(maxsize=256)
def _reader(name: str, zone: str, compact: bool) -> TimeReader:
    """The reader is cached, so that it warns of a field only once."""
    return TimeReader(name, time_zone(zone), compact)


def _plain(value: object) -> object:
    """Python's, numpy's and pandas' own times all print as ISO 8601."""
    if isinstance(value, date | np.datetime64):
        return str(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


@lru_cache(maxsize=4096)
def _hour_and_weekday(name: str, zone: str, quarter: int) -> dict[str, str]:
    try:
        local = (_EPOCH + timedelta(minutes=15 * quarter)).astimezone(time_zone(zone))
    except OverflowError:  # NO_TIME, or a time outside the years 1 to 9999.
        return {}
    return {f"{name}.hour": str(local.hour), f"{name}.weekday": _WEEKDAYS[local.weekday()]}
