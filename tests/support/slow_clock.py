"""The clock, one event at a time in plain Python: what the compiled one must equal."""

import math
from statistics import median

from stream_svm.join import clock

DAY = 86_400_000


class SlowClock:
    def __init__(self, wait):
        self.wait, self.reading = wait, -math.inf
        self.recent, self.leap, self.behind = [-math.inf] * 5, [], []

    def follow(self, time, is_label):
        """Takes in an event's time, which may be None. Returns its believed time."""
        if time is None:
            return self.reading
        if is_label and -math.inf < max(self.recent) < time - self.wait - 30 * DAY:
            return max(self.recent) if self.reading == -math.inf else self.reading
        if time >= self.reading - DAY:
            self.recent, self.behind = [*self.recent[1:], time], []
            self._move(median(self.recent))
            return time
        self.behind.append(time)
        if len(self.behind) > clock.LONGEST_RUN and time - min(self.behind) > self.wait:
            self.reading, self.recent, self.leap, self.behind = time, [time] * 5, [], []
        return self.reading

    def _move(self, time):
        if self.reading == -math.inf or abs(time - self.reading) <= self.wait:
            self.reading, self.leap = max(self.reading, time), []
            return
        same_way = self.leap and (self.leap[0] > self.reading) == (time > self.reading)
        self.leap = [*self.leap, time] if same_way else [time]
        if time - self.leap[0] > self.wait or (len(self.leap) >= 16 and time > self.reading):
            self.reading, self.leap = time, []
