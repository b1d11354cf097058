"""`--interactions`: random grids over a few fields each. The cell that an example is in is a term.

These are Rahimi and Recht's random binning features: two examples share the more cells the nearer
they are, so the model is a kernel SVM in its primal form. A grid cuts a number's z-score at even
steps from a random start, and gives each value of a category a slice. Half of the grids cut a
number's logarithm instead, which tells apart the small values of a count or an amount.

Nothing is drawn or stored. Each grid ranks the fields by a hash of their names, takes the first
few that the example has, and gets its cuts from the same hash. So every shard has the same grids,
and a missing field changes only the grids that would have taken it. Stored keys are made from all
that is here, so none of it may change.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import CATEGORY, EMPTY_HASH, NUMBER, hash_bytes
from stream_svm.model.encoding.products import MOST_FACTORS, Products, joint_key
from stream_svm.model.encoding.scaling import CLIP
from stream_svm.model.encoding.terms import Example, Scaler
from stream_svm.model.encoding.vocabulary import GRID
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.sections import record
from stream_svm.model.svm.weights import GRIDDED

GRIDS = 144
GRID_FIELDS = 4096
"""Grids choose among at most this many fields, which are the first in the example."""
SIZE = 0.4
_FEWEST_FIELDS = 2
_NARROWEST, _WIDEST = 0.3, 1.4
"""A cell's width in standard deviations, in a grid of four fields. It grows with their number."""
_LEGACY_GRIDS, _LEGACY_SIZE, _LEGACY_NARROWEST = 96, 0.5, 0.4
"""The values for a model from before 0.3, which has no logarithmic grids either."""
_WIDTHS = MOST_FACTORS - _FEWEST_FIELDS + 1
_LINEAR_BELOW = 1 / 8
"""Nearer to zero than this many standard deviations, the logarithmic scale is about linear."""
_LOG_OF_2 = 0.6931471805599453
_PLACE = np.uint32(GRID_FIELDS - 1)
"""The bits of a rank that hold the field's place in the example."""
_LAST = np.uint32(2**32 - 1)
_MULTIPLIERS = np.array([pow(0x2C9277B5, g + 1, 2**32) for g in range(GRIDS)], np.uint32)
_FIELD = record(name=np.uint64(0), key=np.uint64(0), z=0.0, log=0.0, token=0)
_CUT = record(salt=np.uint64(0), scale=0.0, shift=0.0, place=np.uint64(0))


class Grids(NamedTuple):
    """Working space. The cuts are kept for as long as examples have the same fields."""

    fields: Records
    signature: Records
    """One number: a hash of the fields that the cuts were chosen for."""
    ranks: Records
    cuts: Records
    """[grid, axis]."""

    @classmethod
    def empty(cls) -> "Grids":
        fields, ranks = np.zeros(GRID_FIELDS, _FIELD), np.zeros((MOST_FACTORS + 1, GRIDS), "u4")
        return cls(fields, np.zeros(1, "u8"), ranks, np.zeros((GRIDS, MOST_FACTORS), _CUT))


@compiled
def add_grids(
    grids: Grids, scaler: Scaler | None, example: Example, products: Products, legacy: bool
) -> None:
    """Add a product for the example's cell in each grid. Without a scaler there are no grids."""
    if scaler is None:
        return
    fields, signature = _read_fields(grids, scaler, example)
    signature += np.uint64(legacy)
    if fields and signature != grids.signature[0]:
        grids.signature[0] = signature
        _rank_fields(grids, fields)
        _choose_cuts(grids, fields, _LEGACY_NARROWEST if legacy else _NARROWEST)
    count, size = (_LEGACY_GRIDS, _LEGACY_SIZE) if legacy else (GRIDS, SIZE)
    for grid in range(count if fields else 0):
        product, key = products.append(GRID, GRIDDED, size), np.uint64(grid)
        product.factors = _width(grid, fields)
        logarithmic = grid // _WIDTHS % 2 == 1 and not legacy
        for axis in range(product.factors):
            cut = grids.cuts[grid, axis]
            field = grids.fields[cut.place]
            position = field.log if logarithmic else field.z
            key += (field.key + np.uint64(np.int64(position * cut.scale + cut.shift))) * cut.salt
            product.tokens[axis] = field.token
        product.key = key


@compiled
def _width(grid: int, fields: int) -> int:
    return min(_FEWEST_FIELDS + grid % _WIDTHS, fields)


@compiled
def _read_fields(grids: Grids, scaler: Scaler, example: Example) -> tuple[int, np.uint64]:
    """List the numbers and categories, and return their count and a hash of their names.

    Only the first tag of a list is used.
    """
    count, signature, last = 0, np.uint64(1), np.uint64(0)
    for i in range(example.length):
        token = example.tokens.items[i]
        if token.kind > CATEGORY or count == GRID_FIELDS:
            continue
        name, z, log = token.key, 0.0, 0.0
        if token.kind != NUMBER:
            end = token.start + token.field_length
            name = hash_bytes(EMPTY_HASH, example.tokens.letters, token.start, end)
        elif token.row != ABSENT:
            z, log = _positions(scaler.moments.rows[token.row], token.value)
        if name != last:
            field = grids.fields[count]
            field.name, field.key, field.token = name, token.key, i
            field.z, field.log = z, log
            count, signature, last = count + 1, joint_key(signature, name), name
    return count, signature


@compiled
def _positions(moments: Any, value: float) -> tuple[float, float]:
    """A number's clipped z-score, and its place on a signed logarithmic scale."""
    if not moments.variance > 0:
        return 0.0, 0.0
    deviation = math.sqrt(moments.variance)
    z = min(max((value - moments.mean) / deviation, -CLIP), CLIP)
    return z, math.copysign(_rough_log(1 + abs(value) / (_LINEAR_BELOW * deviation)), value)


@compiled
def _rough_log(value: float) -> float:
    """Exact at powers of two and linear between. Unlike `log`, it is the same on every machine."""
    return float(np.float64(value).view(np.int64) / 2**52 - 1023) * _LOG_OF_2


@compiled
def _rank_fields(grids: Grids, fields: int) -> None:
    """Leave in `ranks[:, grid]` that grid's lowest ranks, in order. The last row is spare."""
    ranks, rising = grids.ranks, grids.ranks[MOST_FACTORS]
    for axis in range(MOST_FACTORS):
        for grid in range(GRIDS):
            ranks[axis, grid] = _LAST
    for place in range(fields):
        name = np.uint32(joint_key(grids.fields[place].name, np.uint64(0)) | np.uint64(1))
        for grid in range(GRIDS):
            rising[grid] = np.uint32(name * _MULTIPLIERS[grid]) & ~_PLACE | np.uint32(place)
        for axis in range(min(MOST_FACTORS, place + 1)):
            for grid in range(GRIDS):
                held, new = ranks[axis, grid], rising[grid]
                ranks[axis, grid], rising[grid] = min(held, new), max(held, new)


@compiled
def _choose_cuts(grids: Grids, fields: int, narrowest: float) -> None:
    for grid in range(GRIDS):
        width = _width(grid, fields)
        for axis in range(width):
            cut = grids.cuts[grid, axis]
            cut.place = grids.ranks[axis, grid] & _PLACE
            bits = joint_key(grids.fields[cut.place].name, np.uint64(grid))
            bits = joint_key(joint_key(bits, np.uint64(0)), np.uint64(0))
            step = narrowest + (_WIDEST - narrowest) * _fraction(bits >> np.uint64(16))
            cut.scale = 4 / (step * width)
            cut.shift = 64 + _fraction(bits >> np.uint64(32))  # Above zero, so it rounds down.
            cut.salt = bits | np.uint64(1)


@compiled
def _fraction(bits: np.uint64) -> float:
    return float(bits & np.uint64(0xFFFF)) / 0x10000
