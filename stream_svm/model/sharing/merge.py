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
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.encoding.kinds import OWN, TENANT
from stream_svm.model.encoding.rows import UNKNOWN, add_row, admits, row_for
from stream_svm.model.sharing.baseline import Baseline
from stream_svm.model.sharing.update import ADDED, BLENDED, TENANT_COUNTS, Update
from stream_svm.model.storage.cells import NO_CELL, bias_cell, note_cells, open_cell
from stream_svm.model.storage.state import BIAS_ROW, NAME_CHUNK, Singles, State, U, V
from stream_svm.model.storage.store import Store
from stream_svm.model.storage.weights import Layout

SATURATION = 0.3
OWN_SHARE = 0.01
"""About how much of a step's effect on the margin is due to any one feature."""


class _Steps(NamedTuple):
    """An update's weights, with this model's row and output for each of the sender's."""

    rows: Ints
    places: Ints
    """[cell]: its position in `rows`."""
    outputs: Ints
    values: Records
    changes: Records
    squared_gradients: Singles
    crowding: Singles
    pace: Floats
    ages: Floats
    found: Ints
    """Working space."""


def merge(store: Store, base: Baseline, update: Update, numbers: Ints, shards: int) -> None:
    """`numbers` are this model's numbers for the sender's classes, or negative for none.

    The model and the baseline must have room for all of the update's entries and cells.
    """
    state, rows = store.state, _place_rows(store, update)
    examples, clock = float(update.core["clock"][0]), float(state.core["clock"][0])
    base.evidence[0] += examples
    unpublished = clock - base.core["clock"][0]
    share = float(examples / max(base.evidence[0] + unpublished, 1.0))

    layout = Layout.read(len(rows), update.widths, update.outputs)
    outputs = numbers if state.settings["multiclass"][0] else np.zeros(1, np.int64)
    steps = _Steps(
        rows=rows,
        places=layout.places,
        outputs=outputs[layout.outputs] if len(outputs) else np.full(len(layout.places), -1),
        values=update.values,
        changes=update.steps,
        squared_gradients=update.squared_gradients,
        crowding=SATURATION * shards * update.hits * (update.hits / max(examples, 1.0) + OWN_SHARE),
        pace=update.pace,
        ages=store.learner.ages(state, clock + examples / 2),
        found=np.zeros(MAX_CLASSES, np.int64),
    )
    _merge_steps(state, store.table, base, steps, share)
    _merge_moments(state, base, rows[update.measured], update.moments, share)

    if len(update.tenants):
        _merge_tenants(state, base, rows[1 : 1 + len(update.entries)], update)

    for ours in (state, base):
        np.add.at(ours.class_counts, numbers[numbers >= 0], update.class_counts[numbers >= 0])
        for field in ADDED:
            ours.core[field] += update.core[field]
    for field in BLENDED:
        state.core[field] += share * (update.core[field] - state.core[field])


def _merge_tenants(state: State, base: Baseline, rows: Ints, update: Update) -> None:
    rows = rows[update.entries["kind"] == TENANT]
    rows, theirs = rows[rows != UNKNOWN], update.tenants[rows != UNKNOWN]
    state.tallied[rows] = True
    for field in TENANT_COUNTS:
        for ours in (state, base):
            ours.tenants[field][rows, 0] += theirs[field]


def _place_rows(store: Store, update: Update) -> Ints:
    """This model's row for each of the sender's, added if need be."""
    rows = np.full(1 + len(update.entries), BIAS_ROW)
    _find_or_add(store.state, update.entries, update.names.ravel(), update.owners, rows)
    shared = update.shared + store.shared.start
    shared[shared >= store.shared.stop] = UNKNOWN  # This model has no shared rows yet.
    return np.concatenate([rows, shared])


@entry_point
def _find_or_add(state: State, entries: Records, names: Bytes, owners: Ints, rows: Ints) -> None:
    """A tenant comes before the rows that it owns."""
    for i, entry in enumerate(entries):
        row = row_for(state, entry.key, entry.kind)
        owner = (
            rows[owners[i]] if entry.kind == OWN else state.core[0].rows * (entry.kind == TENANT)
        )
        if row == UNKNOWN and owner != UNKNOWN and admits(state, entry.kind, owner):
            start = entry.chunk * NAME_CHUNK
            name = names[start : start + entry.length]
            row = add_row(state, entry.key, entry.kind, name, entry.field_length, owner)
            state.hits[row] = 0  # It is not this shard's to publish.
        rows[1 + i] = row


@entry_point
def _merge_steps(state: State, table: Records, base: Baseline, steps: _Steps, share: float) -> None:
    for i, row in enumerate(steps.rows):
        if row != UNKNOWN:
            state.stepped[row] = True
            state.squared_gradients[row] += steps.squared_gradients[i]
            base.squared_gradients[row] += steps.squared_gradients[i]
    for theirs, i in enumerate(steps.places):
        cell = row = steps.rows[i]
        output = steps.outputs[theirs]
        if row == UNKNOWN:
            continue
        if row == BIAS_ROW:
            cell = bias_cell(state, output)
        elif state.settings[0].multiclass:
            if theirs == 0 or steps.places[theirs - 1] != i:
                note_cells(state, row, steps.found)
            cell = steps.found[output] if output >= 0 else NO_CELL
            if cell == NO_CELL and output >= 0:
                cell = open_cell(state, row, output)
            if cell == NO_CELL:
                continue
            _follow_output(base, cell, output)
        if output < 0:
            continue
        age = steps.ages[int(row == BIAS_ROW)]
        v, u, known = table[cell, V], table[cell, U], base.values[cell]
        for k in range(len(v)):
            saturation = steps.crowding[i] * steps.pace[k]
            gap = np.float64(steps.values[theirs, k]) - v[k]
            move = (steps.changes[theirs, k] + saturation * share * gap) / (1.0 + saturation)
            v[k], u[k], known[k] = v[k] + move, u[k] + move * age[k], known[k] + move


@compiled
def _follow_output(base: Baseline, cell: int, output: int) -> None:
    """A cell that has gone to another output since the baseline started from zero."""
    if base.links[cell, 0].output != output:
        base.links[cell, 0].output = output
        for k in range(base.values.shape[1]):
            base.values[cell, k] = 0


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
