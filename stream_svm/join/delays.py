"""How late labels come: a histogram of those that join, and an estimate of those that do not."""

from collections import Counter

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.join.rows import EARLY_LABEL

_DAY = 86_400
BUCKETS = (1, 10, 60, 600, 3600, 6 * 3600, *(_DAY * days for days in (1, 2, 4, 7, 14, 30, 60, 120)))
"""Their upper bounds, in seconds."""
DELAYS, DELAY_MS = "label_delays:", "label_delay_ms"
"""Keys of the pipeline's counts. The first is followed by a bucket's number."""
_SAMPLE = 1 << 15
_ENOUGH = 10
_UNSEEN = np.iinfo(np.uint64).max


class Delays:
    """Keeps a sample of the expired examples, to recognise labels that come after the wait.

    The sample serves only advice, so it is not stored.
    """

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._keys, self._times = np.full(_SAMPLE, _UNSEEN), np.zeros(_SAMPLE, np.int64)
        self._expired = self._joined = 0
        self._missed, self._missed_delays = 0.0, list[int]()

    def watch(self, delays: Ints, new: Records, expired: Records) -> None:
        if len(delays):
            buckets = np.bincount(np.searchsorted(BUCKETS, delays / 1000)).tolist()
            self._counts.update({f"{DELAYS}{i}": count for i, count in enumerate(buckets)})
            self._counts[DELAY_MS] += int(delays.sum())
            self._joined += len(delays)
        # Each slot keeps the least key that it meets, which samples all times alike.
        is_example = expired["size"] > 0
        keys, slots = expired["key"], expired["key_high"] % _SAMPLE
        less = is_example & (keys < self._keys[slots])
        self._keys[slots[less]], self._times[slots[less]] = keys[less], expired["time"][less]
        self._expired += int(np.count_nonzero(is_example))
        if len(labels := new[new["kind"] == EARLY_LABEL]):
            slots = labels["key_high"] % _SAMPLE
            missed = (labels["time"] - self._times[slots])[self._keys[slots] == labels["key"]]
            self._missed += len(missed) * self._expired / max(np.sum(self._keys != _UNSEEN), 1)
            self._missed_delays = [*self._missed_delays, *missed.tolist()][-1000:]

    def too_late(self) -> tuple[float, int] | None:
        """The share of labels that came after the wait, and the 90th percentile of their delays."""
        if len(self._missed_delays) < _ENOUGH:
            return None
        share = self._missed / (self._missed + self._joined)
        return share, int(np.quantile(self._missed_delays, 0.9))
