"""The compiled pass that counts the traffic's labels, and the fields of a sample of it.

It has a walk of its own, because a field is not a token: a list or a text is one field, and an
option may name a field that makes no token.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled import wire
from stream_svm.compiled.arrays import Bytes, Flags, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.features import derived
from stream_svm.features.tokens import EMPTY_HASH, Name, scatter, spell, spell_bytes
from stream_svm.features.values import parse_number, spell_scalar
from stream_svm.features.walk import BY_TYPE, CATEGORICAL, IGNORE, NUMERIC, TEXT
from stream_svm.model.batches import SCORE_NOW, UNLABELLED
from stream_svm.model.fields.judge import FEWEST_USUAL_SIZES, end_window
from stream_svm.model.fields.table import (
    COUNT,
    KNOTS,
    NEGATIVE,
    NO_ROW,
    POSITIVE,
    SQUARES,
    STRING_BINS,
    STRINGS,
    SUM,
    WINDOW,
    ZERO,
    FieldTable,
    index,
    mean_and_spread,
    row_of,
)

ALL_SAMPLED = 2000
"""Every one of an input's first examples is sampled."""
_SHORTEST_GAP, _LONGEST_GAP, _FIELDS_PER_GAP = 8, 32, 4
_FIRST_EXPLAINED_GAP, _LAST_EXPLAINED_GAP = 32, 32_768
_HASHED_BYTES = 64


class Reading(NamedTuple):
    """How to read the fields that the options name, and working space."""

    keys: NDArray[np.uint64]
    modes: Ints
    found: Flags
    """Whether an example has had each."""
    path: Bytes
    frames: Records


@entry_point
def watch(
    table: FieldTable,
    reading: Reading,
    data: Bytes,
    starts: Ints,
    labels: Ints,
    sources: Ints,
    first: int,
) -> int:
    """Go through the steps from `first` on. Stop after one that is to be explained, and return it.

    `sources` is empty with no late labels.
    """
    summary = table.summary[0]
    for i in range(first, len(starts)):
        if labels[i] != UNLABELLED:
            _count_label(table.labels[0], labels[i])
        if len(sources) and sources[i] != SCORE_NOW:
            continue
        summary.examples += 1
        if summary.examples >= summary.next_sample:
            if not table.indexed[0]:
                index(table)
            fields = _count_example(table, reading, data, starts[i])
            summary.next_sample = summary.examples + _gap(summary, fields)
            summary.sampled += 1
            if summary.sampled % WINDOW == 0:
                end_window(table)
        if _is_explained(summary.examples - summary.start):
            return i
    return len(starts)


@compiled
def _count_label(labels: Any, label: int) -> None:
    if labels.run and label != labels.last:
        labels.changes += 1
        labels.run = 0
    labels.last = label
    labels.run += 1
    labels.counts[label] += 1


@compiled
def _gap(summary: Any, fields: int) -> int:
    """It varies, so as not to keep step with a pattern in the input. Wide examples cost more."""
    if summary.examples - summary.start < ALL_SAMPLED:
        return 1
    mean = min(max(fields // _FIELDS_PER_GAP, _SHORTEST_GAP), _LONGEST_GAP)
    return 1 + scatter(np.uint64(scatter(np.uint64(summary.sampled)))) % (2 * mean - 1)


@compiled
def _is_explained(number: int) -> bool:
    """Eight times in each doubling of the count, until the gap is at its longest."""
    if number % _FIRST_EXPLAINED_GAP:
        return False
    gap = _FIRST_EXPLAINED_GAP
    while gap < _LAST_EXPLAINED_GAP and 16 * gap <= number:
        gap *= 2
    return number % gap == 0


@compiled
def _mode_of(reading: Reading, name: Name, inherited: int) -> int:
    for i in range(len(reading.keys)):
        if reading.keys[i] == name[0]:
            reading.found[i] = True
            return int(reading.modes[i])
    return inherited


@compiled
def _read_key(
    reading: Reading, name: Name, mode: int, data: Bytes, at: int
) -> tuple[Name, int, int]:
    kind, payload, at = wire.read_item(data, at)
    if kind == wire.STRING:
        for i in range(at - payload, at):
            byte = data[np.uint64(i)]
            if byte == ord("."):
                mode = _mode_of(reading, name, mode)
            name = spell(reading.path, name, byte)
    else:
        name = spell_scalar(reading.path, name, kind, payload)
    return name, _mode_of(reading, name, mode), at


@compiled
def _count_example(table: FieldTable, reading: Reading, data: Bytes, at: int) -> int:
    """Return how many fields it has. `pack` has checked its keys and its depth."""
    at += data[np.uint64(at)] == derived.MARK
    name, mode, depth, fields = (EMPTY_HASH, 0), BY_TYPE, -1, 0
    while True:
        kind, payload, at = wire.read_item(data, at)
        if kind == wire.MAP:
            depth += 1
            frame = reading.frames[depth]
            frame.key, frame.length = name
            frame.mode, frame.size = mode, payload
        else:
            if kind == wire.LIST:
                fields += payload // _FIELDS_PER_GAP
                kind, payload, at = _read_list(data, at, payload, mode)
            if mode != IGNORE:
                _count_value(table, reading.path, name, mode, data, (kind, payload, at))
            fields += 1
        while depth >= 0 and not reading.frames[depth].size:
            depth -= 1
        if depth < 0:
            return fields
        frame = reading.frames[depth]
        frame.size -= 1
        name = (frame.key, frame.length)
        if depth:
            name = spell(reading.path, name, ord("."))
        name, mode, at = _read_key(reading, name, frame.mode, data, at)


@compiled
def _read_list(data: Bytes, at: int, left: int, mode: int) -> tuple[int, int, int]:
    """A list as one item: the mean size of its numbers, or else only that it is a list."""
    numbers, size, empty = 0, 0.0, True
    while left:
        kind, payload, at = wire.read_item(data, at)
        left += (payload if kind == wire.LIST else 2 * payload if kind == wire.MAP else 0) - 1
        if wire.BOOLEAN <= kind <= wire.FLOAT:
            number = wire.as_number(kind, payload)
            if math.isfinite(number):
                numbers, size = numbers + 1, size + abs(number)
        elif kind == wire.STRING:
            empty = False
    if numbers and mode <= NUMERIC:
        return wire.FLOAT, int(np.float64(size / numbers).view(np.int64)), at
    return (wire.NULL if empty and not numbers else wire.LIST), 0, at


@compiled
def _count_value(
    table: FieldTable, path: Bytes, name: Name, mode: int, data: Bytes, item: tuple[int, int, int]
) -> None:
    kind, payload, end = item
    number = wire.as_number(kind, payload) if kind < wire.STRING else 0.0
    if kind == wire.STRING and mode == NUMERIC:
        kind, number = wire.FLOAT, parse_number(path, data, end - payload, end)[1]
    if kind == wire.NULL or (kind == wire.STRING and not payload) or not math.isfinite(number):
        return
    row = row_of(table, name, path)
    if row == NO_ROW or table.tallies[row].last_seen == table.summary[0].examples:
        return
    tally = table.tallies[row]
    tally.last_seen, table.counted[row] = table.summary[0].examples, True
    if kind < wire.STRING and mode < CATEGORICAL:
        _count_number(table.fields[row], tally, number)
        return
    place = 0
    if mode == TEXT:
        place = int(math.log2(payload)) if kind == wire.STRING else 0
    elif kind == wire.STRING:
        start = end - payload
        place = scatter(spell_bytes(path, name, data, start, min(end, start + _HASHED_BYTES))[0])
    elif kind < wire.STRING:
        place = scatter(spell_scalar(path, name, kind, payload)[0])
    tally.counts[STRINGS + place % STRING_BINS] += 1


@compiled
def _count_number(field: Any, tally: Any, number: float) -> None:
    """The knots are one standard deviation apart, around the usual size."""
    if number == 0:
        tally.counts[ZERO] += 1
        return
    size, sizes, usual = math.log10(abs(number)), tally.sizes, field.usual_sizes
    sizes[COUNT] += 1
    sizes[SUM] += size
    sizes[SQUARES] += size * size
    young = usual[COUNT] < FEWEST_USUAL_SIZES
    mean, spread = mean_and_spread(
        usual[COUNT] + young * (field.recent_sizes[COUNT] + sizes[COUNT]),
        usual[SUM] + young * (field.recent_sizes[SUM] + sizes[SUM]),
        usual[SQUARES] + young * (field.recent_sizes[SQUARES] + sizes[SQUARES]),
    )
    place = min(max((size - mean) / max(spread, 1e-3) + KNOTS // 2, 0.0), KNOTS - 1.0)
    knot = min(int(place), KNOTS - 2)
    first = (POSITIVE if number > 0 else NEGATIVE) + knot
    tally.counts[first] += 1 - (place - knot)
    tally.counts[first + 1] += place - knot
