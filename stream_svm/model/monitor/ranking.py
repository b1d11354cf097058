"""How well a binary model's published scores rank, and its log loss, in two windows.

Labelled scores are counted in a histogram, and those in one bin count as ties. A score's bin is
its sign and the leading bits of its floating-point form, so any scale is served alike. Only
occupied bins take room. Every distinct score has its own until the table fills. Then neighbours
merge in pairs, as in Prometheus's native histograms.

The recent window forgets by giving each example more weight than the one before, so that an
example changes one bin only. It forgets nothing while either class is scarce in it.
"""

import math

import numpy as np
from msgspec import Struct

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import entry_point
from stream_svm.model.batches import Labelled
from stream_svm.model.monitor.losses import RECENT
from stream_svm.model.storage.index import ABSENT, Index
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table, allocated

WINDOWS = ("all", "recent")
FEWEST_RECENT = 200
"""The recent window holds this many examples of each class, once there have been that many."""

_ALL, _RECENT = range(len(WINDOWS))
_BINS = 8192
_FULL = _BINS * 3 // 4
_HEAVIEST = 1e250
_CURVE_POINTS = 100
_TINY, _LEAST_DOUBT = float(np.finfo(float).tiny), float(np.finfo(float).eps)
_BIN = record(key=0, counts=np.zeros((2, 2)))  # [window, label]. A free row's key is 0.
_SUMMARY = record(
    bins=0,  # in use
    dropped_bits=0,  # the last bits of a score, which make no difference to its bin
    recent_weight=1.0,  # what the next example counts for in the recent window
    class_weights=np.zeros((2, 2)),  # [window, label]: the sums of the bins
    log_loss=np.zeros(2),  # [window]
)


class Ranking(Struct, frozen=True):
    """A window of a binary model's labelled predictions. None where there is nothing to measure."""

    positives: float = 0.0
    negatives: float = 0.0
    auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None


class Point(Struct, frozen=True):
    """What flagging every score from this one up would have given."""

    score: float
    precision: float
    recall: float


class Histogram:
    def __init__(self) -> None:
        self.summary, self.bins = allocated(_SUMMARY, 1), Table.of(_BIN, _BINS)
        self.by_key: Index | None = None
        """Set it to None whenever anything else changes the bins."""
        self._free = np.zeros(1, np.int64)
        """One number: no row before it is free."""

    def count(self, labelled: Labelled) -> None:
        done, summary = 0, self.summary[0]
        while done < len(labelled.labels):
            if self.by_key is None:
                self.by_key, self._free[0] = Index.of(self.bins.rows, self._used()), 0
            done = _count(self.summary, self.bins, self.by_key, self._free, labelled, done)
            if summary.recent_weight > _HEAVIEST:
                self._rescale()
            if summary.bins >= _FULL:
                while summary.bins >= _FULL * 3 // 4:
                    self._merge_pairs()

    def _used(self) -> Ints:
        return self.bins.rows["key"].nonzero()[0]

    def _rescale(self) -> None:
        summary, used = self.summary[0], self._used()
        bins = self.bins.rows[used]
        for sums in bins["counts"][:, _RECENT], summary.class_weights[_RECENT]:
            sums /= summary.recent_weight
        summary.log_loss[_RECENT] /= summary.recent_weight
        summary.recent_weight = 1.0
        self.bins.put(used, bins)

    def _merge_pairs(self) -> None:
        used = self._used()
        old = self.bins.rows[used]
        keys, places = np.unique((old["key"] + (old["key"] > 0)) >> 1, return_inverse=True)
        merged = np.zeros(len(used), _BIN)
        merged["key"][: len(keys)] = keys
        np.add.at(merged["counts"], places, old["counts"])
        self.bins.put(used, merged)
        self.summary["bins"], self.by_key = len(keys), None
        self.summary["dropped_bits"] += 1

    def _from_the_top(self) -> Records:
        used = self._used()
        return self.bins.rows.take(used[(-self.bins.rows["key"][used]).argsort()])

    def rankings(self) -> dict[str, Ranking]:
        counts, summary = self._from_the_top()["counts"], self.summary[0]
        units = (1.0, summary.recent_weight)
        return {
            name: ranking_of(counts[:, window] / unit, float(summary.log_loss[window] / unit))
            for window, (name, unit) in enumerate(zip(WINDOWS, units, strict=True))
        }

    def precision_recall(self) -> dict[str, list[Point]]:
        """For each window, the curve at even steps of recall. It is empty without both classes."""
        bins, dropped = self._from_the_top(), int(self.summary["dropped_bits"][0])
        keys = bins["key"]
        bits = np.where(keys > 0, (keys - 1) << dropped, (-keys << dropped) - 1)
        lower_edges = np.copysign(bits.view(np.float64), keys)
        return {name: _curve(bins["counts"][:, i], lower_edges) for i, name in enumerate(WINDOWS)}


@entry_point
def _count(
    summaries: Records, bins: Table, by_key: Index, free: Ints, labelled: Labelled, first: int
) -> int:
    """Count from `first` on. Return where it stopped: early, if bins must be merged or rescaled."""
    summary = summaries[0]
    for i in range(first, len(labelled.labels)):
        saved, label, unit = labelled.saved[i], labelled.labels[i], summary.recent_weight
        size = (np.float64(abs(saved.lead)).view(np.int64) >> summary.dropped_bits) + 1
        key = -size if saved.lead < 0 else size
        row = by_key.find(np.uint64(key))
        if row == ABSENT:
            while bins.rows[free[0]].key:
                free[0] += 1
            row, summary.bins = free[0], summary.bins + 1
            bins.edit(row).key = key
            by_key.add(row)
        loss = -math.log(max(saved.probability if label else 1 - saved.probability, _LEAST_DOUBT))
        for window, weight in ((_ALL, 1.0), (_RECENT, unit)):
            bins.edit(row).counts[window, label] += weight
            summary.class_weights[window, label] += weight
            summary.log_loss[window] += weight * loss

        negatives, positives = summary.class_weights[_RECENT, 0], summary.class_weights[_RECENT, 1]
        if (
            min(negatives, positives) > FEWEST_RECENT * unit
            and negatives + positives > RECENT * unit
        ):
            summary.recent_weight *= 1 + 1 / RECENT
        if summary.bins >= _FULL or summary.recent_weight > _HEAVIEST:
            return i + 1
    return len(labelled.labels)


def ranking_of(counts: Floats, log_loss: float) -> Ranking:
    """`counts` is [bin, class], from the highest score down."""
    if not len(counts):
        return Ranking()
    false, true = counts[:, 0].cumsum(), counts[:, 1].cumsum()
    negatives, positives = float(false[-1]), float(true[-1])
    auc = average_precision = None
    if negatives and positives:
        auc = float((counts[:, 0] * (true - counts[:, 1] / 2)).sum() / (negatives * positives))
        average_precision = float((counts[:, 1] * _precision(false, true)).sum() / positives)
    return Ranking(positives, negatives, auc, average_precision, log_loss / (negatives + positives))


def _precision(false: Floats, true: Floats) -> Floats:
    """A bin that the recent window has forgotten may hold nothing at all."""
    return true / np.maximum(true + false, _TINY)


def _curve(counts: Floats, scores: Floats) -> list[Point]:
    if not counts.any(axis=0).all():
        return []
    false, true = counts.cumsum(axis=0).T
    recall = true / true[-1]
    ends = np.unique(np.searchsorted(recall, np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS))
    columns = scores, _precision(false, true), recall
    return list(map(Point, *(column[ends].tolist() for column in columns)))
