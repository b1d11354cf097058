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
from stream_svm.model.budget import NAME_CHUNK, Room
from stream_svm.model.encoding.encoder import may_add
from stream_svm.model.encoding.tenants import NO_TENANT, Tenants
from stream_svm.model.encoding.vocabulary import OWN, TENANT, Vocabulary
from stream_svm.model.sharing.baseline import Baseline, sums_of
from stream_svm.model.sharing.update import TENANT_COUNTS, Update
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.table import Table
from stream_svm.model.svm.ensemble import Ensemble
from stream_svm.model.svm.multiclass import MulticlassWeights
from stream_svm.model.svm.weights import BIAS_ROW, BinaryWeights, Scratch, U, V, this_thread

SATURATION = 0.3
OWN_SHARE = 0.01
"""About how much of a step's effect on the margin is due to any one feature."""


class _TheirCells(NamedTuple):
    """An update's cells, with this model's row and output for each. Either may be negative."""

    rows: Ints
    outputs: Ints
    values: Records
    changes: Records
    crowding: Records
    """A cell's saturation is this times a learner's step size."""
    step_sizes: Floats


def merge(base: Baseline, calibration: Records, update: Update, numbers: Ints, shards: int) -> None:
    """`numbers` are this model's numbers for the sender's classes, or negative for none."""
    learner = base.learner
    learner.reserve(Room(len(update.entries), len(update.names), len(update.values)))
    base.catch_up()
    rows, examples = _our_rows(base, update), float(update.progress["clock"][0])
    base.evidence += examples
    unpublished = learner.clock - float(base.progress["clock"][0])
    share = examples / max(base.evidence + unpublished, 1.0)

    places, outputs = np.arange(len(rows)), np.zeros(len(rows), np.int64)
    if learner.svm.classes.multiclass:
        places, outputs = update.places, np.append(numbers, -1)[update.outputs]
    counts = update.step_counts
    crowding = SATURATION * shards * counts * (counts / max(examples, 1.0) + OWN_SHARE)
    theirs = _TheirCells(
        rows[places], outputs, update.values, update.changes, crowding[places], update.step_sizes
    )
    ours = learner.svm.w, sums_of(learner), base.values, base.outputs
    ages = learner.svm.ages(learner.clock + examples / 2)
    _merge_cells(*ours, theirs, ages, share, this_thread.scratch)

    _merge_statistics(base, update, rows, share)
    if len(update.tenants):
        _merge_tenants(base, rows[1 : 1 + len(update.entries)], update)
    for class_counts in learner.svm.classes.counts, base.class_counts:
        np.add.at(class_counts, numbers[numbers >= 0], update.class_counts[numbers >= 0])
    for progress in learner.progress, base.progress:
        for field in "step", "clock":
            progress[field] += update.progress[field]
    _move_toward(calibration, update.calibration, share, "curve", "covariance")


def _move_toward(ours: Records, theirs: Records, share: float, *fields: str) -> None:
    for field in fields:
        ours[field] += share * (theirs[field] - ours[field])


def _our_rows(base: Baseline, update: Update) -> Ints:
    """This model's row for each of the sender's, added if need be."""
    vocabulary, rows = base.learner.vocabulary, np.full(1 + len(update.entries), BIAS_ROW)
    theirs = update.entries, update.names.ravel(), update.owners
    _find_or_add(vocabulary, base.learner.tenants, *theirs, rows)
    base.skip_new_rows()  # They are not this shard's to publish.
    shared = update.shared + vocabulary.shared.start
    shared[shared >= vocabulary.shared.stop] = ABSENT  # This model has no shared rows yet.
    return np.concatenate([rows, shared])


@entry_point
def _find_or_add(
    vocabulary: Vocabulary,
    tenants: Tenants,
    entries: Records,
    names: Bytes,
    owners: Ints,
    rows: Ints,
) -> None:
    """A tenant comes before the rows that it owns."""
    for i, entry in enumerate(entries):
        row = vocabulary.find(entry.key, entry.kind)
        owner = rows[owners[i]] if entry.kind == OWN else NO_TENANT
        if row == ABSENT and owner != ABSENT and may_add(vocabulary, tenants, entry.kind, owner):
            name = names[entry.chunk * NAME_CHUNK :][: entry.length]
            row = vocabulary.add(entry.key, entry.kind, name, entry.field_length)
            if entry.kind in (TENANT, OWN):
                tenants.give(row, owner or row)
        rows[1 + i] = row


@entry_point
def _merge_cells(
    w: BinaryWeights | MulticlassWeights,
    sums: Records,
    base_values: Records,
    base_outputs: Records,
    theirs: _TheirCells,
    ages: Floats,
    share: float,
    scratch: Scratch,
) -> None:
    for i, row in enumerate(theirs.rows):
        output = theirs.outputs[i]
        cell = w.cell_to_edit(row, output, scratch) if min(row, output) >= 0 else ABSENT
        if cell == ABSENT:
            continue
        v, u, known = sums[cell, V], sums[cell, U], base_values[cell]
        if len(base_outputs) and row != BIAS_ROW and base_outputs[cell] != output:
            base_outputs[cell] = output  # The cell has gone to another output, and began at zero.
            for k in range(len(known)):
                known[k] = 0
        age = ages[int(row == BIAS_ROW)]
        for k in range(len(v)):
            saturation = theirs.crowding[i] * theirs.step_sizes[k]
            gap = np.float64(theirs.values[i, k]) - v[k]
            move = (theirs.changes[i, k] + saturation * share * gap) / (1.0 + saturation)
            v[k], u[k], known[k] = v[k] + move, u[k] + move * age[k], known[k] + move


def _merge_tenants(base: Baseline, rows: Ints, update: Update) -> None:
    rows, totals = rows[update.entries["kind"] == TENANT], base.learner.tenants.totals
    rows, theirs = rows[rows != ABSENT], update.tenants[rows != ABSENT]
    ours = totals.rows[rows]
    for field in TENANT_COUNTS:
        ours[field] += theirs[field]
        base.tenants[field][rows] += theirs[field]
    totals.put(rows, ours)


def _merge_statistics(base: Baseline, update: Update, rows: Ints, share: float) -> None:
    svm, scaler = base.learner.svm, base.learner.scaler
    if isinstance(svm, Ensemble) and scaler:
        _add_squares(svm.squared_gradients, base.squares, rows, update.squared_gradients)
        _merge_moments(scaler.moments, base.counts, rows[update.measured], update.moments, share)
        _move_toward(svm.state, update.ensemble, share, "mean_square", "mistakes", "mixture")


@entry_point
def _add_squares(ours: Table, base: Records, rows: Ints, theirs: Records) -> None:
    for i, row in enumerate(rows):
        if row != ABSENT:
            ours.put(row, ours.rows[row] + theirs[i])
            base[row] += theirs[i]


@entry_point
def _merge_moments(ours: Table, base: Floats, rows: Ints, theirs: Records, share: float) -> None:
    for i, row in enumerate(rows):
        if row != ABSENT:
            _blend_moments(ours.edit(row), theirs[i], share)
            base[row] += theirs[i].count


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
