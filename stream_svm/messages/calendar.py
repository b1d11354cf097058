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
from stream_svm.messages.times import parse_time, time_zone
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
    times, name, faults = np.full(len(rows), NO_TIME), options.time_field, {}
    if not name:
        return rows, times, {}
    rows = [deepcopy(row) if "." in name else copy(row) for row in rows]
    for i, row in enumerate(rows):
        if type(row) is dict and (value := lookup(row, name)) is not None:
            remove(row, name, ".")
            if (time := _as_time(value, options.timezone)) is None:
                faults[i] = Fault(
                    Reason.BAD_TIME, f"{quote(name)} is not a time (see --time-field)"
                )
            else:
                times[i] = time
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
        features = list(features)
        for i, (own, time) in enumerate(zip(features, times.tolist(), strict=True)):
            if (value := lookup(own, name) if type(own) is dict else None) in (None, ""):
                continue
            if (then := _as_time(value, options.timezone)) is None:
                detail = f"feature {quote(name)} is not a time, but --datetime names it"
                faults[i] = Fault(Reason.BAD_FEATURE, detail)
                continue
            features[i] = own | _hour_and_weekday(name, options.timezone, then // _QUARTER_MS)
            if time != NO_TIME:
                features[i][f"{name}.age"] = (time - then) / _DAY_MS
    return features, faults


def _as_time(value: object, zone: str) -> int | None:
    """Python's, numpy's and pandas' own times all print as ISO 8601."""
    plain = value.item() if isinstance(value, np.number) else value
    return parse_time(
        str(plain) if isinstance(plain, date | np.datetime64) else plain, time_zone(zone)
    )


@lru_cache(maxsize=4096)
def _hour_and_weekday(name: str, zone: str, quarter: int) -> dict[str, str]:
    try:
        local = (_EPOCH + timedelta(minutes=15 * quarter)).astimezone(time_zone(zone))
    except OverflowError:  # NO_TIME, or a time outside the years 1 to 9999.
        return {}
    return {f"{name}.hour": str(local.hour), f"{name}.weekday": _WEEKDAYS[local.weekday()]}
