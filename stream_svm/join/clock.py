"""The clock: the event time that the stream has reached. Waiting rows expire by it.

It follows the median time of the last five events, so one wild time does not move it. A leap of
more than the wait would end or restart every wait at once, so that has to last before it counts.
An event that is over a day behind the clock, or a label that is a month later than any example
could wait for, is not believed. It takes the clock's reading, and does not move it.
"""

import time

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Flags, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.limits import NO_TIME

MEMORY = 5
LASTING_LEAP = 16
"""Events in a row that prove a leap forward, unless it is to beyond the present."""
LONGEST_RUN = 1000
"""The most wrong times in a row that are told from a real leap."""
DAY_MS = 86_400_000
FAR_MS = 30 * DAY_MS
"""A lasting difference of more than this between partitions is a producer's wrong clock."""
SKEW_MS = 60_000
_PAUSE_MS = 60_000
"""A shorter silence is only a gap between events. Letting it count would make the moment at which
a row expires depend on when its neighbours were read."""

_State = tuple[int, int, int, int, int]
"""A clock's `reading`, `leap_start`, `leap_events`, `behind_start` and `behind_events`."""


def present_ms() -> int:
    """The latest time that can be true, allowing for producers' clocks that are a little fast."""
    return int(time.time() * 1000) + SKEW_MS


class Clock(msgspec.Struct, forbid_unknown_fields=True):
    reading: int = NO_TIME
    recent: list[int] = msgspec.field(default_factory=lambda: [NO_TIME] * MEMORY)
    """The last events' times, oldest first."""
    leap_start: int = NO_TIME
    leap_events: int = 0
    """Where the median has leapt to, and for how many events, while the clock has not followed."""
    silence_ms: int = 0
    """How long every input has been caught up and silent, while a daemon was watching."""
    behind_start: int = NO_TIME
    behind_events: int = 0
    """The earliest time and the number of the events in a row that were over a day behind."""

    def follow(self, times: Ints, is_label: Flags, wait_ms: int) -> tuple[Ints, Ints]:
        """Takes in the next events. Returns their believed times, and the reading at each."""
        recent, believed, readings = np.array(self.recent), times.copy(), np.empty_like(times)
        state = (
            self.reading,
            self.leap_start,
            self.leap_events,
            self.behind_start,
            self.behind_events,
        )
        limits = wait_ms, present_ms(), LONGEST_RUN
        state = _follow(state, recent, believed, is_label, limits, readings)
        self.reading, self.leap_start, self.leap_events, self.behind_start, self.behind_events = (
            state
        )
        self.recent = recent.tolist()
        if len(times):
            self.silence_ms = 0
        return believed, readings

    def keep_to_the_present(self) -> None:
        """For a stored clock, which may have followed future times or a host's wrong date."""
        present = present_ms()
        self.reading, self.recent = (
            min(self.reading, present),
            [min(t, present) for t in self.recent],
        )

    def next_silence_ms(self, wait_ms: int) -> int:
        """How much more silence it takes to move the clock."""
        return max(min(_PAUSE_MS, wait_ms - self.silence_ms), 1)


@entry_point
def _follow(
    state: _State,
    recent: Ints,
    times: Ints,
    is_label: Flags,
    limits: tuple[int, int, int],
    readings: Ints,
) -> _State:
    reading, leap_start, leap_events, behind_start, behind_events = state
    wait, present, longest_run = limits
    for i, own in enumerate(times):
        if own == NO_TIME:
            times[i] = reading
        elif is_label[i] and NO_TIME < _latest(recent) < own - wait - FAR_MS:
            times[i] = _latest(recent) if reading == NO_TIME else reading
        elif own < reading - DAY_MS:
            behind_start = min(behind_start, own) if behind_events else own
            behind_events += 1
            if behind_events > longest_run and own - behind_start > wait:  # A back-fill.
                reading, recent[:], leap_events, behind_events = own, own, 0, 0
            times[i] = reading
        else:
            median, behind_events = _next_median(recent, own), 0
            if reading == NO_TIME or abs(median - reading) <= wait:
                reading, leap_events = max(reading, median), 0
            else:
                if not leap_events or (median > reading) != (leap_start > reading):
                    leap_start, leap_events = median, 0
                leap_events += 1
                proven = leap_events >= LASTING_LEAP and reading < median <= present
                if proven or median - leap_start > wait:
                    reading, leap_events = median, 0
        readings[i] = reading
    return reading, leap_start, leap_events, behind_start, behind_events


@compiled
def _latest(five: Ints) -> int:
    return int(max(five[0], five[1], five[2], five[3], five[4]))


@compiled
def _next_median(five: Ints, time: int) -> int:
    """Shifts a time in. Neither the least nor the greatest of any four is the median of five."""
    for i in range(MEMORY - 1):
        five[i] = five[i + 1]
    five[MEMORY - 1] = time
    low = max(min(five[0], five[1]), min(five[2], five[3]))
    high = min(max(five[0], five[1]), max(five[2], five[3]))
    return int(max(min(low, high), min(max(low, high), five[4])))
