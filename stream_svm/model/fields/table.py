"""What is remembered of each field: counts of its values in bins, and never a value itself."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Bytes, Flags, Records
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import Name, scatter
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.storage.sections import record

MOST_FIELDS = 512
LONGEST_NAME = 128
WINDOW = 200
"""Sampled examples. Fields are judged each time that one is full."""
NO_ROW = -1

KNOTS, STRING_BINS = 7, 16
ABSENT, ZERO, POSITIVE = range(3)
NEGATIVE = POSITIVE + KNOTS
STRINGS = NEGATIVE + KNOTS
BINS = STRINGS + STRING_BINS
"""A number is shared between two knots of its sign, by its size. A string's hash picks its bin."""
COUNT, SUM, SQUARES = range(3)
"""The sizes of some numbers: the moments of log10 |x|, over those that are not zero."""
HEALTHY, MISSING, RESCALED, RETYPED, ZEROED = range(5)

_SLOTS = 4 * MOST_FIELDS

SUMMARY = record(
    examples=0,  # of the traffic
    start=0,  # how many of them came before this input, or these options
    next_sample=0,
    sampled=0,
    explained=0,
    fields=0,
    broken=0,  # of them, at the end of the last window
)
LABELS = record(counts=np.zeros(MAX_CLASSES, np.int64), last=0, run=0, changes=0)
FIELD = record(
    key=np.uint64(0),  # 0 in a free row
    name=np.zeros(LONGEST_NAME, np.uint8),
    length=np.uint8(0),
    fault=np.uint8(HEALTHY),
    broken_windows=np.int32(0),
    first_seen=0,
    shift=0.0,
    decades=0.0,  # from the usual size to the recent one
    contribution=0.0,
    recent=np.zeros(BINS, np.float32),  # the last full window
    usual=np.zeros(BINS, np.float32),  # the healthy ones before it
    recent_sizes=np.zeros(3),
    usual_sizes=np.zeros(3),
)
TALLY = record(last_seen=0, counts=np.zeros(BINS, np.float32), sizes=np.zeros(3))
"""A field in the window that is filling."""


class FieldTable(NamedTuple):
    summary: Records
    labels: Records
    fields: Records
    tallies: Records

    # What follows is not stored.
    changed: Flags
    counted: Flags
    """The rows of `fields`, and of `tallies`, that the next delta holds."""
    slots: NDArray[np.int16]
    """An open-addressing table from key to row + 1."""
    indexed: Flags
    """[0]: whether `slots` is up to date."""


def new_table() -> FieldTable:
    return FieldTable(
        summary=np.zeros(1, SUMMARY),
        labels=np.zeros(1, LABELS),
        fields=np.zeros(MOST_FIELDS, FIELD),
        tallies=np.zeros(MOST_FIELDS, TALLY),
        changed=np.zeros(MOST_FIELDS, np.bool_),
        counted=np.zeros(MOST_FIELDS, np.bool_),
        slots=np.zeros(_SLOTS, np.int16),
        indexed=np.zeros(1, np.bool_),
    )


@compiled
def _slot_of(table: FieldTable, key: np.uint64) -> int:
    slot = scatter(key) % _SLOTS
    while table.slots[slot] and table.fields[table.slots[slot] - 1].key != key:
        slot = (slot + 1) % _SLOTS
    return slot


@compiled
def index(table: FieldTable) -> None:
    for slot in range(_SLOTS):
        table.slots[slot] = 0
    for row in range(MOST_FIELDS):
        if table.fields[row].key:
            table.slots[_slot_of(table, table.fields[row].key)] = row + 1
    table.indexed[0] = True


@compiled
def row_of(table: FieldTable, name: Name, path: Bytes) -> int:
    """A new field gets the first free row, if there is one."""
    (key, length), summary = name, table.summary[0]
    slot = _slot_of(table, key)
    if not table.slots[slot] and summary.fields < MOST_FIELDS and length <= LONGEST_NAME:
        row = 0
        while table.fields[row].key:
            row += 1
        field = table.fields[row]
        field.key, field.length, field.first_seen = key, length, summary.examples
        for i in range(length):
            field.name[i] = path[i]
        table.slots[slot], table.changed[row] = row + 1, True
        summary.fields += 1
    return int(table.slots[slot]) - 1


@compiled
def free(table: FieldTable, row: int) -> None:
    field, tally = table.fields[row], table.tallies[row]
    field.key = field.length = field.fault = field.broken_windows = field.first_seen = 0
    field.shift = field.decades = field.contribution = 0.0
    tally.last_seen = 0
    for i in range(LONGEST_NAME):
        field.name[i] = 0
    for i in range(BINS):
        field.recent[i] = field.usual[i] = tally.counts[i] = 0
    for i in range(3):
        field.recent_sizes[i] = field.usual_sizes[i] = tally.sizes[i] = 0
    table.summary[0].fields -= 1
    table.indexed[0] = False


@compiled
def total(counts: Any, start: int, end: int) -> float:
    result = 0.0
    for i in range(start, end):
        result += counts[i]
    return result


@compiled
def mean_and_spread(count: float, summed: float, squares: float) -> tuple[float, float]:
    mean = summed / count
    return mean, np.sqrt(max(squares / count - mean * mean, 0.0))
