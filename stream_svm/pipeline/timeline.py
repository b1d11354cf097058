"""Gives each record of one partition a believed time, by the records around it and the present.

A time is wrong if it is past the present, or if it leaps away from the time before it and the
partition then comes back. A wrong clock still measures intervals. So the first record of a wrong
run gets the time of the record before it, and the rest keep their distance from that one.

A verdict depends on the partition's `Timeline` and on a fixed window of the records that follow,
never on where a fetch ended. docs/late-labels.md has the rules.
"""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.join.clock import DAY_MS, FAR_MS, LONGEST_RUN, SKEW_MS
from stream_svm.limits import NO_TIME
from stream_svm.options import LabelWait

WINDOW = 2 * LONGEST_RUN + 1
"""Enough records for the right ones to outnumber a run of wrong ones."""
WINDOW_BYTES = 8 * 1024 * 1024
NEIGHBOURS = 7
NEVER = -NO_TIME
_SMALLEST_TOLERANCE_MS, _LARGEST_TOLERANCE_MS = 60_000, 1_800_000
_LASTING_RETURN = 3


class Timeline(NamedTuple):
    """What a partition's earlier records say of its next one. It is stored with the offsets."""

    latest: int = NO_TIME
    """The latest believed time."""
    vouched: int = NO_TIME
    """The latest believed time that does not rest on another partition's."""
    error: int = 0
    """In a run of wrong times, the stated time minus the believed one."""
    skew: int = 0
    """How far this partition was from the topic's others when the model first read it."""


class Context(NamedTuple):
    """All else that a verdict depends on."""

    tolerance: int
    """Times that are out of order by no more than this are believed."""
    present: int
    is_file: bool
    """A file may be dated in the future, if it starts there or gets there a day at a time."""
    window: int
    window_bytes: int
    neighbours: int
    """How many records show whether one should wait for its turn. 0 if nothing is merged."""
    growing: bool
    """Whether the partition may have more records than have been fetched."""
    reached: int
    """The latest time that any partition vouches for."""


def tolerance(label_wait: LabelWait | None) -> int:
    half_wait = label_wait.wait_ms // 2 if label_wait else _LARGEST_TOLERANCE_MS
    return min(max(half_wait, _SMALLEST_TOLERANCE_MS), _LARGEST_TOLERANCE_MS)


BELIEVED, TURN, TIMELINE = 0, 1, slice(2, None)
"""A verdict's columns: the believed time, the time to merge by, and the `Timeline` after it."""
VERDICT_WIDTH = 2 + len(Timeline._fields)


@entry_point
def judge(
    timeline: Timeline, times: Ints, filled: Ints, context: Context, verdicts: Ints
) -> tuple[int, bool]:
    """Fills in verdicts until one needs more records. `filled` is the running sum of their sizes.

    Returns how many, and whether it stopped at a step back that the other partitions must settle.
    """
    latest, vouched, error, skew = timeline
    last_drop = len(times) if skew else _last_drop(times, context.tolerance)
    for i in range(len(times)):
        own, present = _unskewed(times[i], latest, skew), _present(latest, context)
        needed = NEIGHBOURS if own == latest == NO_TIME else context.neighbours
        if context.growing and i + needed >= len(times):
            return i, False
        wrong, adrift, bound = False, False, NEVER
        if own != NO_TIME and (own > present or abs(own - latest) > context.tolerance):
            end = min(
                i + 1 + context.window,
                np.searchsorted(filled, filled[i] + context.window_bytes) + 1,
            )
            if context.growing and end > len(times):
                return i, False
            if not latest < own <= present or i < last_drop:
                wrong, bound = _look_ahead(
                    own, times[i + 1 : end], end > len(times), latest, skew, context
                )
                adrift = not wrong and own < latest - FAR_MS

        if own == NO_TIME:
            time, turn = latest, NO_TIME
            if latest == NO_TIME:
                time = _first_time(times[i + 1 : i + 1 + NEIGHBOURS], present)
        elif wrong or adrift:
            time = own - error
            if latest == NO_TIME:
                time = present - SKEW_MS if bound == NEVER else bound
            elif not (error and latest - context.tolerance <= time <= min(bound, present)):
                time = latest
            turn = max(time, latest) + 1 if adrift else time
            if adrift and turn > context.reached:
                return i, True
            latest, error = max(latest, time), own - time
        else:
            time, error = own, 0
            turn = NO_TIME if _is_early(times[i : i + 1 + context.neighbours], context) else own
            latest = own if own < latest - context.tolerance else max(latest, own)
        if own != NO_TIME and not adrift:
            vouched = max(vouched, time)
        for column, value in enumerate((time, turn, latest, vouched, error, skew)):
            verdicts[i, column] = value
    return len(times), False


@compiled
def _look_ahead(
    own: int, window: Ints, at_end: bool, latest: int, skew: int, context: Context
) -> tuple[bool, int]:
    """Whether a time that is far from `latest` is wrong, and the earliest time that resumes it.

    A leap forward is wrong once more records have come back than have stayed ahead, or if the
    partition ends with some that have come back. In a sparse partition, a record may have come
    back although it is later than `own`. It is then about one leap behind the records ahead.
    """
    present, is_first = _present(latest, context), latest == NO_TIME
    if is_first:  # It is judged as if it had leapt by as much as the times later step back.
        latest, at_end, skew = own - _lasting_drop(own, window, present), False, 0
    floor, leap = latest - context.tolerance, own - latest
    margin, ahead = max(leap // 2, context.tolerance), own
    bound, lead, returned, outvoted = NEVER, 1, 0, False
    for stated in window:
        time = _unskewed(stated, latest, skew)
        if time == NO_TIME or not floor <= time <= present:
            continue
        back = time < own - context.tolerance or (leap > 0 and time < ahead - margin)
        if abs(time + back * leap - ahead) <= margin:
            ahead = time + back * leap
        lead, returned = (lead - 1, returned + 1) if back else (lead + 1, 0)
        bound, outvoted = min(bound, time), outvoted or lead < 0
    if own < floor:
        return bound != NEVER, bound
    if is_first and bound != NEVER:
        bound = min(bound, latest)
    ends_back = at_end and returned > 0 and returned >= min(lead, _LASTING_RETURN)
    return own > present or outvoted or ends_back, bound


@compiled
def _lasting_drop(first: int, window: Ints, present: int) -> int:
    """The largest step back, or 0 if a step forward undoes it and the times end after the first."""
    drop, last, limit = 0, first, present if first <= present else NEVER
    for time in window:
        if NO_TIME < time <= limit:
            drop, last = max(drop, last - time), time
    if first < last <= present:
        last = first
        for time in window:
            if NO_TIME < time <= limit:
                if abs(time - last - drop) < drop // 4:
                    return 0
                last = time
    return drop


@compiled
def _is_early(times: Ints, context: Context) -> bool:
    """Whether the first time is a little later than most of the others, which it would hold up."""
    earlier = timed = 0
    for time in times[1:]:
        timed += time != NO_TIME
        earlier += times[0] - context.tolerance <= time < times[0]
    return 2 * earlier > timed


@compiled
def _present(latest: int, context: Context) -> int:
    if not context.is_file:
        return context.present
    if latest == NO_TIME or latest > context.present:
        return NEVER
    return max(context.present, latest + DAY_MS)


@compiled
def _unskewed(time: int, latest: int, skew: int) -> int:
    """The skew applies only to times that it brings into line, so a mended producer is believed."""
    fits = skew and time != NO_TIME and abs(time - skew - latest) < abs(skew) // 4
    return time - skew if fits else time


@compiled
def _last_drop(times: Ints, tolerance: int) -> int:
    """The position of the last time that is out of order. No leap after it can be undone."""
    latest, found = NO_TIME, 0
    for i, time in enumerate(times):
        if NO_TIME < time < latest - tolerance:
            found = i
        latest = max(latest, time)
    return found


@compiled
def _first_time(times: Ints, present: int) -> int:
    for time in times:
        if NO_TIME < time <= present:
            return int(time)
    return NO_TIME
