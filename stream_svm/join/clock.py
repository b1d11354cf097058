"""The clock: the event time that the stream has reached. Waiting rows expire by it.

It reads the median time of the last few events, so one wild time does not move it. It follows the
stream back as well as forth, so that a back-fill after live traffic keeps its own time.
"""

import time

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.limits import NO_TIME

MEMORY = 5
PAUSE_MS = 60_000
"""A shorter silence is only a gap between events. Letting it count would make the moment at which
a row expires depend on when its neighbours were read."""
SKEW_MS = 60_000
"""How far past the present a clock that is in the past will follow a time."""
END_OF_TIME = -NO_TIME


class Clock(msgspec.Struct):
    recent: list[int] = msgspec.field(default_factory=lambda: [NO_TIME] * MEMORY)
    """The last events' times, oldest first."""
    silence_ms: int = 0
    """How long every input has been caught up and silent, while a daemon was watching."""

    @property
    def reading(self) -> int:
        return sorted(self.recent)[MEMORY // 2]

    def follow(self, times: Ints) -> Ints:
        """Takes in the next events, and returns what the clock reads at each."""
        recent, readings = np.array(self.recent), np.empty_like(times)
        _follow(recent, times, int(time.time() * 1000), readings)
        self.recent = recent.tolist()
        if len(times):
            self.silence_ms = 0
        return readings

    def run_on(self, milliseconds: int, wait_ms: int) -> int:
        """Takes in more silence, and returns the time by which rows now expire."""
        self.silence_ms += milliseconds
        if self.silence_ms > wait_ms:  # Whatever their times, all have waited long enough.
            return END_OF_TIME
        return self.reading + (self.silence_ms if self.silence_ms >= PAUSE_MS else 0)


@entry_point
def _follow(recent: Ints, times: Ints, now: int, readings: Ints) -> None:
    reading = _median(recent)
    for i, time_ in enumerate(times):
        leaps_to_the_future = NO_TIME < reading <= now < time_ - SKEW_MS
        if time_ != NO_TIME and not leaps_to_the_future:
            for j in range(MEMORY - 1):
                recent[j] = recent[j + 1]
            recent[MEMORY - 1] = time_
            reading = _median(recent)
        readings[i] = reading


@compiled
def _median(five: Ints) -> int:
    """Neither the least nor the greatest of any four is the median of five."""
    low = max(min(five[0], five[1]), min(five[2], five[3]))
    high = min(max(five[0], five[1]), max(five[2], five[3]))
    return int(max(min(low, high), min(max(low, high), five[4])))
