"""Takes another shard's update into this shard's model.

Adding up the shards' steps is what one learner would have done, and is right for a feature that
each shard has stepped on only lightly. But where each has already corrected the same error in
full, the sum overshoots, and swings ever wider once messages are late. There a shard moves toward
the sender's weight instead, which is stable at any delay:

    v ← v + (1 - γ)·(the sender's change) + γ·β·(the sender's v - v)

γ = s/(1 + s), where the saturation s estimates how many times over all the shards have corrected
that weight's error: it grows with the steps on the row and with how far each moved the margin.
β is the sender's share of the examples behind the receiver's state, so an idle shard adopts it.

Counts add up. Means, variances, the lanes' mistakes and the calibration move by β.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.model.encoding.rows import UNKNOWN, add_row, find_row
from stream_svm.model.sharing.baseline import Baseline
from stream_svm.model.sharing.update import ADDED, BLENDED, Update
from stream_svm.model.storage.state import BIAS_ROW, NAME_CHUNK, Singles, State, U, V
from stream_svm.model.storage.store import Store

SATURATION = 0.3
OWN_SHARE = 0.01
"""About how much of a step's effect on the margin is due to any one feature."""


class _Steps(NamedTuple):
    """An update's weights, with this model's row and output for each of the sender's."""

    rows: Ints
    outputs: Ints
    values: Records
    changes: Records
    squared_gradients: Singles
    crowding: Singles
    pace: Floats
    ages: Floats


def merge(store: Store, base: Baseline, update: Update, numbers: Ints, shards: int) -> None:
    """`numbers` are this model's numbers for the sender's classes, or negative for none.

    The model and the baseline must have room for all of the update's entries.
    """
    state, rows = store.state, _place_rows(store, update)
    examples, clock = float(update.core["clock"][0]), float(state.core["clock"][0])
    base.evidence[0] += examples
    unpublished = clock - base.core["clock"][0]
    share = float(examples / max(base.evidence[0] + unpublished, 1.0))

    steps = _Steps(
        rows=rows,
        outputs=numbers if state.settings["multiclass"][0] else np.zeros(1, np.int64),
        values=update.values,
        changes=update.steps,
        squared_gradients=update.squared_gradients,
        crowding=SATURATION * shards * update.hits * (update.hits / max(examples, 1.0) + OWN_SHARE),
        pace=update.pace,
        ages=store.learner.ages(state, clock + examples / 2),
    )
    _merge_steps(state, store.table, base, steps, share)
    _merge_moments(state, base, rows[update.measured], update.moments, share)

    for ours in (state, base):
        np.add.at(ours.class_counts, numbers[numbers >= 0], update.class_counts[numbers >= 0])
        for field in ADDED:
            ours.core[field] += update.core[field]
    for field in BLENDED:
        state.core[field] += share * (update.core[field] - state.core[field])


def _place_rows(store: Store, update: Update) -> Ints:
    """This model's row for each of the sender's, added if need be."""
    named = np.empty(len(update.entries), np.int64)
    _find_or_add(store.state, update.entries, update.names.ravel(), named)
    shared = update.shared + store.named_rows
    if store.rows_with(0) == store.named_rows:  # This model has no shared rows yet.
        shared[:] = UNKNOWN
    return np.concatenate([[BIAS_ROW], named, shared])


@entry_point
def _find_or_add(state: State, entries: Records, names: Bytes, rows: Ints) -> None:
    for i, entry in enumerate(entries):
        rows[i] = find_row(state, entry.key)
        if rows[i] == UNKNOWN:
            start = entry.chunk * NAME_CHUNK
            name = names[start : start + entry.length]
            rows[i] = add_row(state, entry.key, entry.kind, name, entry.field_length)


@entry_point
def _merge_steps(state: State, table: Records, base: Baseline, steps: _Steps, share: float) -> None:
    for i, row in enumerate(steps.rows):
        if row == UNKNOWN:
            continue
        state.stepped[row] = True
        state.squared_gradients[row] += steps.squared_gradients[i]
        base.squared_gradients[row] += steps.squared_gradients[i]
        age = steps.ages[int(row == BIAS_ROW)]
        for theirs, output in enumerate(steps.outputs):
            if output < 0:
                continue
            v, u, known = table[row, output, V], table[row, output, U], base.values[row, output]
            for k in range(len(v)):
                saturation = steps.crowding[i] * steps.pace[k]
                gap = np.float64(steps.values[i, theirs, k]) - v[k]
                move = (steps.changes[i, theirs, k] + saturation * share * gap) / (1.0 + saturation)
                v[k], u[k], known[k] = v[k] + move, u[k] + move * age[k], known[k] + move


@entry_point
def _merge_moments(
    state: State, base: Baseline, rows: Ints, moments: Records, share: float
) -> None:
    for i, row in enumerate(rows):
        if row != UNKNOWN:
            _blend_moments(state.moments[row], moments[i], share)
            base.counts[row] += moments[i].count
            state.measured[row] = True


@compiled
def _blend_moments(ours: Any, theirs: Any, share: float) -> None:
    """Statistics with no variance yet rest on a value or two, so they give way to the other's."""
    if not ours.count:
        ours.born, ours.lowest, ours.highest = theirs.born, theirs.lowest, theirs.highest
    if not ours.variance or not theirs.variance:
        share = 1.0 if theirs.variance or not ours.count else 0.0
    ours.count += theirs.count
    ours.mean = (1 - share) * ours.mean + share * theirs.mean
    ours.variance = (1 - share) * ours.variance + share * theirs.variance
    ours.born = min(ours.born, theirs.born)
    ours.lowest, ours.highest = min(ours.lowest, theirs.lowest), max(ours.highest, theirs.highest)
