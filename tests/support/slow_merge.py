"""The merge by time, one record at a time in plain Python: what the real one must equal."""

import math
from itertools import pairwise
from typing import NamedTuple

from stream_svm.pipeline import timeline

FAR = 30 * 86_400_000


class Verdict(NamedTuple):
    time: int | None
    turn: float
    kind: str
    """right, wrong, untimed, or adrift: far behind, with no return in sight."""


class SlowPartition:
    def __init__(self, records, time_of, tolerance, present):
        self.records, self.times = list(records), list(map(time_of, records))
        self.tolerance, self.present = tolerance, present
        self.latest, self.error = None, 0

    def verdict(self):
        """On the first record."""
        own, latest = self.times[0], self.latest
        if own is None:
            known = [latest, *(t for t in self.times[1:8] if t is not None and t <= self.present)]
            return Verdict(next((t for t in known if t is not None), None), -math.inf, "untimed")
        if latest is not None and abs(own - latest) <= self.tolerance and own <= self.present:
            return self._right()
        window = self.times[1 : 1 + timeline.WINDOW]
        before = own - self._lasting_drop(window) if latest is None else latest
        floor = before - self.tolerance
        resuming = [time for time in window if time is not None and floor <= time <= self.present]
        outvoted = resuming and (own < floor or self._comes_back(resuming, own - before))
        if own > self.present or outvoted:
            if latest is None:
                time = min(before, *resuming) if resuming else self.present - 60_000
            else:
                time = self._kept_in_step(min(resuming, default=self.present))
            return Verdict(time, time, "wrong")
        if latest is not None and own < latest - FAR:
            time = self._kept_in_step(self.present)
            return Verdict(time, max(time, latest) + 1, "adrift")
        return self._right()

    def _right(self):
        own, *following = (time for time in self.times[:8] if time is not None)
        earlier = sum(own - self.tolerance <= time < own for time in following)
        return Verdict(own, -math.inf if earlier > len(following) / 2 else own, "right")

    def _kept_in_step(self, most):
        time = self.times[0] - self.error
        return time if self.error and self.latest - self.tolerance <= time <= most else self.latest

    def _lasting_drop(self, window):
        own = self.times[0]
        limit = self.present if own <= self.present else math.inf
        times = [own, *(time for time in window if time is not None and time <= limit)]
        steps = [later - earlier for earlier, later in pairwise(times)]
        drop = -min([0, *steps])
        undone = any(abs(step - drop) < drop // 4 for step in steps)
        return 0 if undone and own < times[-1] <= self.present else drop

    def _comes_back(self, times, leap):
        ahead = own = self.times[0]
        margin, backs = max(leap // 2, self.tolerance), [False]
        for time in times:
            backs.append(time < own - self.tolerance or (leap > 0 and time < ahead - margin))
            if abs(time + backs[-1] * leap - ahead) <= margin:
                ahead = time + backs[-1] * leap
            if backs.count(True) > backs.count(False):
                return True
        lasting = min(max(backs.count(False) - backs.count(True), 1), 3)
        at_end = len(self.times) <= timeline.WINDOW and self.latest is not None
        return at_end and all(backs[-lasting:])

    def pop(self, verdict):
        own = self.times.pop(0)
        if own is not None:
            steps_back = verdict.kind == "right" and own < (self.latest or 0) - self.tolerance
            is_first = self.latest is None or steps_back
            self.latest = verdict.time if is_first else max(self.latest, verdict.time)
            self.error = own - verdict.time
        return self.records.pop(0)


def slow_merge(partitions, time_of, tolerance, present):
    """Yields each record of the partitions, with its believed time. `time_of` may give None."""
    left, reached = [SlowPartition(p, time_of, tolerance, present) for p in partitions], -math.inf
    while left := [partition for partition in left if partition.records]:
        verdicts = {partition: partition.verdict() for partition in left}
        first = min(left, key=lambda partition: verdicts[partition].turn)
        verdict = verdicts[first]
        if all(each.kind == "adrift" for each in verdicts.values()) and verdict.turn > reached:
            for partition in left:  # A back-fill.
                partition.latest, partition.error = None, 0
            reached = -math.inf
            continue
        if verdict.kind in ("right", "wrong"):
            reached = max(reached, verdict.time)
        yield first.pop(verdict), verdict.time
