"""The clock: the event time that the stream has reached. Waiting rows expire by it.

It follows the median time of the last five events, so one wild time does not move it. A leap of
more than the wait would end or restart every wait at once, so that has to last before it counts.
"""

import time

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.limits import NO_TIME

MEMORY = 5
LASTING_LEAP = 16
"""Events in a row that prove a leap forward, unless it is to beyond the present."""
_SKEW_MS = 60_000
_PAUSE_MS = 60_000
"""A shorter silence is only a gap between events. Letting it count would make the moment at which
a row expires depend on when its neighbours were read."""


class Clock(msgspec.Struct, forbid_unknown_fields=True):
    reading: int = NO_TIME
    recent: list[int] = msgspec.field(default_factory=lambda: [NO_TIME] * MEMORY)
    """The last events' times, oldest first."""
    leap_start: int = NO_TIME
    leap_events: int = 0
    """Where the median has leapt to, and for how many events, while the clock has not followed."""
    silence_ms: int = 0
    """How long every input has been caught up and silent, while a daemon was watching."""

    def follow(self, times: Ints, wait_ms: int) -> Ints:
        """Takes in the next events, and returns what the clock reads at each."""
        recent, readings = np.array(self.recent), np.empty_like(times)
        before, present = (self.reading, self.leap_start, self.leap_events), time.time() * 1000
        after = _follow(before, recent, times, wait_ms, int(present) + _SKEW_MS, readings)
        (self.reading, self.leap_start, self.leap_events), self.recent = after, recent.tolist()
        if len(times):
            self.silence_ms = 0
        return readings

    def next_silence_ms(self, wait_ms: int) -> int:
        """How much more silence it takes to move the clock."""
        return max(min(_PAUSE_MS, wait_ms - self.silence_ms), 1)

    def run_on(self, milliseconds: int, wait_ms: int) -> int:
        """Takes in more silence, and returns the time by which rows now expire."""
        self.silence_ms += milliseconds
        if self.silence_ms >= wait_ms:  # Whatever their times, all have waited long enough.
            return -NO_TIME
        return self.reading + self.silence_ms


@entry_point
def _follow(
    clock: tuple[int, int, int], recent: Ints, times: Ints, wait: int, present: int, readings: Ints
) -> tuple[int, int, int]:
    reading, leap_start, leap_events = clock
    for i, own in enumerate(times):
        if own != NO_TIME:
            for j in range(MEMORY - 1):
                recent[j] = recent[j + 1]
            recent[MEMORY - 1] = own
            median = _median(recent)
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
    return reading, leap_start, leap_events


@compiled
def _median(five: Ints) -> int:
    """Neither the least nor the greatest of any four is the median of five."""
    low = max(min(five[0], five[1]), min(five[2], five[3]))
    high = min(max(five[0], five[1]), max(five[2], five[3]))
    return int(max(min(low, high), min(max(low, high), five[4])))
