"""Counts a binary model's labelled scores by class, and sums its log loss, in two windows.

A score's bin is its sign and the leading bits of its floating-point form, so any scale is served
alike. Only occupied bins take room, in an open-addressing table. Every distinct score has its own
until the table fills. Then neighbours merge in pairs, as in Prometheus's native histograms.

The recent window forgets by giving each example more weight than the one before, so that an
example changes one bin only. It forgets nothing while either class is scarce in it.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.model.losses import RECENT
from stream_svm.model.storage.state import BINS, State

WINDOWS = ("all", "recent")
FEWEST_RECENT = 200
"""The recent window holds this many examples of each class, once there have been that many."""

_ALL, _RECENT = range(len(WINDOWS))
_EMPTY = 0
_FULL = BINS * 3 // 4
_HEAVIEST = 1e250
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SLOT_SHIFT = np.uint64(65 - BINS.bit_length())


@compiled
def count_score(state: State, spare: Records, score: float, probability: float, label: int) -> None:
    """`probability` is what was published for this label. `spare` has room for the bins."""
    totals = state.totals[0]
    loss = -math.log(probability)
    size = (np.float64(abs(score)).view(np.int64).item() >> totals.dropped_bits) + 1
    counts = _bin(state, -size if score < 0 else size).counts
    for window, weight in ((_ALL, 1.0), (_RECENT, totals.recent_weight)):
        counts[window, label] += weight
        totals.class_weights[window, label] += weight
        totals.log_loss[window] += weight * loss
    _forget(state, totals)
    if totals.bins >= _FULL:
        while totals.bins >= _FULL * 3 // 4:
            _merge_pairs(state, spare)


def lowest_scores(keys: Records, dropped_bits: int) -> Records:
    """The lower edges of the bins with these keys."""
    bits = np.where(keys > 0, (keys - 1) << dropped_bits, (-keys << dropped_bits) - 1)
    return np.copysign(bits.view(np.float64), keys)


@compiled
def _bin(state: State, key: int) -> Any:
    """The bin with this key, added if need be, and marked for the next delta."""
    slot = np.int64((np.uint64(key) * _GOLDEN) >> _SLOT_SHIFT).item()
    while state.bins[slot].key != key:
        if state.bins[slot].key == _EMPTY:
            state.bins[slot].key = key
            state.totals[0].bins += 1
        else:
            slot = (slot + 1) & (BINS - 1)
    state.counted[slot] = True
    return state.bins[slot]


@compiled
def _forget(state: State, totals: Any) -> None:
    negatives, positives = totals.class_weights[_RECENT, 0], totals.class_weights[_RECENT, 1]
    unit = totals.recent_weight
    if min(negatives, positives) > FEWEST_RECENT * unit and negatives + positives > RECENT * unit:
        totals.recent_weight *= 1 + 1 / RECENT
    if unit > _HEAVIEST:
        totals.recent_weight /= unit
        totals.log_loss[_RECENT] /= unit
        for label in range(2):
            totals.class_weights[_RECENT, label] /= unit
            for slot in range(BINS):
                state.bins[slot].counts[_RECENT, label] /= unit
                state.counted[slot] |= state.bins[slot].key != _EMPTY


@compiled
def _merge_pairs(state: State, spare: Records) -> None:
    totals, held = state.totals[0], 0
    for slot in range(BINS):
        old = state.bins[slot]
        if old.key != _EMPTY:
            spare[held].key = (old.key + 1) >> 1 if old.key > 0 else old.key >> 1
            _move(old.counts, spare[held].counts)
            old.key, state.counted[slot] = _EMPTY, True
            held += 1
    totals.bins = 0
    totals.dropped_bits += 1
    for i in range(held):
        _move(spare[i].counts, _bin(state, spare[i].key).counts)


@compiled
def _move(source: Records, target: Records) -> None:
    for window in range(len(WINDOWS)):
        for label in range(2):
            target[window, label] += source[window, label]
            source[window, label] = 0.0
