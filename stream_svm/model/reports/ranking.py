"""How well the published scores rank, read from the histogram. Scores in one bin count as ties."""

import numpy as np

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.model.reports.histogram import WINDOWS, lowest_scores
from stream_svm.model.reports.report import Point, Ranking
from stream_svm.model.storage.state import State

_CURVE_POINTS = 100
_TINY = np.finfo(float).tiny


def rankings(state: State) -> dict[str, Ranking]:
    counts, totals = _from_the_top(state)["counts"], state.totals[0]
    units = (1.0, totals["recent_weight"])
    return {
        name: _ranking(counts[:, window] / unit, float(totals["log_loss"][window] / unit))
        for window, (name, unit) in enumerate(zip(WINDOWS, units, strict=True))
    }


def precision_recall(state: State) -> dict[str, list[Point]]:
    """For each window, the curve at even steps of recall. It is empty without both classes."""
    bins = _from_the_top(state)
    scores = lowest_scores(bins["key"], int(state.totals["dropped_bits"][0]))
    return {name: _curve(bins["counts"][:, window], scores) for window, name in enumerate(WINDOWS)}


def _from_the_top(state: State) -> Records:
    keys = state.bins["key"]
    used = keys.nonzero()[0]
    return state.bins.take(used[(-keys[used]).argsort()])


def _ranking(counts: Floats, log_loss: float) -> Ranking:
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
