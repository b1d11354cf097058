"""What an entity's record says about its next example, and how examples and labels change it.

Its sums fade with several half-lives, so there is no window to choose.
docs/entities.md gives each feature's formula. An example's features never include the example.

Labels that come with their examples are *outcomes*, in order. Labels that come late, in any order,
and may change, are *reports*. Those only add to sums, so that they can be subtracted again.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled
from stream_svm.features import derived
from stream_svm.features.derived import write_member
from stream_svm.limits import NO_TIME

HALF_LIVES = np.array([3600.0, 86_400.0, 30 * 86_400.0])
REPORT_HALF_LIVES = np.array([1.0, 7.0, 30.0]) * 86_400
_FAINTEST = 0.02
"""Reports that have faded to less than this are no feature."""
_OUTBREAK_GAP = 10
"""An outbreak is a series of days with positives, none more than this many after the one before."""
_LONG_BEFORE_MS = 3_600_000
_DAY_MS = 86_400_000
_SHARE_MEMORY = 100_000.0
_USUAL_MEMORY = 64.0
_LATELY_MEMORY = 4.0
_FARTHEST = 8.0
_LARGEST = 1e30
"""Numbers are clipped to this size, which float32 can hold."""


@compiled
def plausible_time(summary: Any, time: int) -> int:
    """At most a day past the two examples before, so that a wild time cannot fade a history."""
    before = max(summary.last_times[0], summary.last_times[1])
    summary.last_times[0], summary.last_times[1] = summary.last_times[1], time
    if before == NO_TIME:
        return time
    time = min(time, before + _DAY_MS)
    summary.age += max(time - before, 0) / 1000
    return time


@compiled
def coverage(summary: Any) -> float:
    """How much of its final size the slowest count has had time to reach."""
    return 1.0 - math.exp2(-(summary.age + HALF_LIVES[0]) / HALF_LIVES[2])


@compiled
def advance(entity: Any, time: int) -> None:
    """Bring a record forward to `time`. It goes back only for two much older events in a row."""
    elapsed = time - entity.time if NO_TIME not in (time, entity.time) else 0
    entity.stragglers = entity.stragglers + 1 if elapsed < -_LONG_BEFORE_MS else 0
    if elapsed > 0 and entity.reported[2]:
        _shift(entity.reported_by_day, time // _DAY_MS - entity.time // _DAY_MS)
    if time != NO_TIME and (elapsed >= 0 or entity.stragglers > 1):
        entity.time, entity.stragglers = time, 0
    if elapsed <= 0:
        return
    seconds = elapsed / 1000
    for i, half_life in enumerate(HALF_LIVES):
        kept = math.exp2(-seconds / half_life)
        entity.count[i] *= kept
        entity.resolved[i] *= kept
        entity.positives[i] *= kept
    entity.count_7d *= math.exp2(-seconds / REPORT_HALF_LIVES[1])
    for i, half_life in enumerate(REPORT_HALF_LIVES[: 3 if entity.reported[2] else 0]):
        entity.reported[i] *= math.exp2(-seconds / half_life)
    entity.idle += seconds
    entity.run_age += seconds


@compiled
def _shift(by_day: Bytes, days: int) -> None:
    for day in range(len(by_day) - 1 if days else -1, -1, -1):
        by_day[day] = by_day[day - days] if day >= days else 0


@compiled
def write_activity(out: Bytes, at: int, entity: Any, covered: float) -> int:
    for i in range(len(HALF_LIVES)):
        count = np.float64(entity.count[i]) / (covered if i == 2 else 1.0)
        at = write_member(out, at, derived.COUNT + i, math.log1p(count))
    if entity.visit:
        at = write_member(out, at, derived.IDLE, math.log1p(np.float64(entity.idle)))
    return at


@compiled
def write_outcomes(out: Bytes, at: int, entity: Any, positive_share: float) -> int:
    """Its positives against those expected of any entity with as many labels, and its run."""
    for i in range(len(HALF_LIVES)):
        lift = (1.0 + entity.positives[i]) / (1.0 + positive_share * entity.resolved[i])
        at = write_member(out, at, derived.POSITIVES + i, math.log(lift))
    at = write_member(out, at, derived.RUN, math.log1p(np.float64(entity.run)))
    if entity.run:
        at = write_member(out, at, derived.RUN_AGE, math.log1p(np.float64(entity.run_age)))
    return at


@compiled
def write_reports(out: Bytes, at: int, entity: Any) -> int:
    """How many of its recent examples are known to be positive, and what share of them that is."""
    for i, count in enumerate((entity.count[1], entity.count_7d, entity.count[2])):
        reported = np.float64(entity.reported[i])
        if reported > _FAINTEST:
            share = min(reported / count, 1.0)
            at = write_member(out, at, derived.REPORTED + i, math.log1p(reported))
            at = write_member(out, at, derived.REPORTED_SHARE + i, math.sqrt(share))
    return _write_outbreak(out, at, entity) if entity.reported[2] > _FAINTEST else at


@compiled
def _write_outbreak(out: Bytes, at: int, entity: Any) -> int:
    """How many days ago its latest outbreak began and was last seen, and how many that spans."""
    last = first = -1
    for day, count in enumerate(entity.reported_by_day):
        if count and (last < 0 or day - first <= _OUTBREAK_GAP):
            last, first = (day if last < 0 else last), day
    if last < 0:
        return at
    today = entity.time % _DAY_MS / _DAY_MS
    at = write_member(out, at, derived.SINCE_REPORTED, last + today)
    at = write_member(out, at, derived.SINCE_OUTBREAK, first + today)
    return write_member(out, at, derived.OUTBREAK_DAYS, first - last + 1.0)


@compiled
def write_number(out: Bytes, at: int, number: Any, value: float) -> int:
    at = write_member(out, at, derived.VS_USUAL, _departure(number, _clipped(value)))
    return write_member(out, at, derived.LATELY, np.float64(number.lately))


@compiled
def note_example(entity: Any) -> None:
    for i in range(len(HALF_LIVES)):
        entity.count[i] += 1
    entity.count_7d += 1
    entity.idle = 0


@compiled
def note_number(number: Any, value: float) -> None:
    """Once there are three values, a wild one counts for no more than three times the usual."""
    value = _clipped(value)
    change, size = value - number.usual, abs(value)
    if number.seen:
        unusual = min(abs(_departure(number, value)), _FARTHEST / 2)
        number.lately += (unusual - number.lately) / _LATELY_MEMORY
    if number.seen >= 3 and number.usual_size > 0:
        change = min(max(change, -2.0 * number.usual_size), 2.0 * number.usual_size)
        size = min(size, 3.0 * number.usual_size)
    number.seen = min(number.seen + 1.0, _USUAL_MEMORY)
    number.usual += change / number.seen
    number.usual_size += (size - number.usual_size) / number.seen


@compiled
def note_outcome(entity: Any, positive: bool) -> None:
    for i in range(len(HALF_LIVES)):
        entity.resolved[i] += 1
        entity.positives[i] += positive
    if not entity.run:
        entity.run_age = 0
    entity.run = entity.run + 1 if positive else 0


@compiled
def note_report(entity: Any, date: int, change: int) -> None:
    """Add or subtract a positive example of that time."""
    date = entity.time if NO_TIME in (date, entity.time) else min(date, entity.time)
    seconds, day = (entity.time - date) / 1000, entity.time // _DAY_MS - date // _DAY_MS
    for i, half_life in enumerate(REPORT_HALF_LIVES):
        entity.reported[i] = max(entity.reported[i] + change * math.exp2(-seconds / half_life), 0.0)
    if day < len(entity.reported_by_day):
        entity.reported_by_day[day] = min(max(entity.reported_by_day[day] + change, 0), 255)


@compiled
def note_share(summary: Any, positive: bool) -> None:
    summary.learned = min(summary.learned + 1, _SHARE_MEMORY)
    summary.positive_share += (positive - summary.positive_share) / summary.learned


@compiled
def _clipped(value: float) -> float:
    return np.float64(np.float32(min(max(value, -_LARGEST), _LARGEST)))


@compiled
def _departure(number: Any, value: float) -> float:
    """How far a value is from the usual one, in units of the usual size."""
    departure = (value - number.usual) / max(np.float64(number.usual_size), 1 / _LARGEST)
    return float(min(max(departure, -_FARTHEST), _FARTHEST))
