"""A field's histogram: how values are counted in it, and when it shows that the field has broken.

Healthy fields drift, and a month or a price may leave its old values altogether. So a shift alone
is never a break. A break is one of the few changes that a fault upstream makes and the world
seldom does.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.features.tokens import hash_name

WINDOW = 200
"""A window holds this many sampled examples. Fields are judged each time that one is full."""

KNOTS, STRING_BINS = 7, 16
ABSENT, ZERO, POSITIVE = range(3)
NEGATIVE = POSITIVE + KNOTS
STRINGS = NEGATIVE + KNOTS
BINS = STRINGS + STRING_BINS
"""A number is shared between two knots of its sign, by its size. A string's hash picks its bin."""
COUNT, SUM, SQUARES = range(3)
"""A number's size is log10 |x|. These are the moments of the sizes of those that are not zero."""
HEALTHY, MISSING, RESCALED, RETYPED, ZEROED = range(5)

FEWEST_SIZES = 5
"""A window with fewer numbers than this carries their sizes over to the next."""
_FEWEST_VALUES = 20
_DECADES = 1.4
"""A field is rescaled only if its sizes move by this many powers of ten, which is 25-fold."""
_STANDARD_ERRORS = 6
_HASHED_LETTERS = 64
_GRAIN = 1 << 15
"""Sizes and shares are multiples of 1 / _GRAIN. Their sums are then exact, however batched."""

Array = NDArray[np.float64]


def count_numbers(
    numbers: Iterable[float], lengths: list[int], usual: Array, newer: Array
) -> tuple[Array, Array]:
    """The histogram and the moments of each of some columns, which lie end to end in `numbers`.

    The knots are one standard deviation apart, around the size that each column's `usual` moments
    give. While those count too few, the `newer` moments and the numbers so far are added to them.
    """
    values, columns = (
        np.fromiter(numbers, float, sum(lengths)),
        np.arange(len(lengths)).repeat(lengths),
    )
    nonzero = values != 0
    values, columns = values[nonzero], columns[nonzero]
    sizes = np.rint(np.log10(np.abs(values)) * _GRAIN) / _GRAIN
    powers = np.array([np.ones(len(sizes)), sizes, sizes * sizes])
    moments = np.array([np.bincount(columns, power, len(lengths)) for power in powers], float)

    around = usual.T.take(columns, 1)
    if (young := around[COUNT] < _FEWEST_VALUES).any():
        so_far = powers.cumsum(1) - (moments.cumsum(1) - moments).take(columns, 1)
        around += young * (newer.T.take(columns, 1) + so_far)
    mean = around[SUM] / around[COUNT]
    spread = np.sqrt(np.maximum(around[SQUARES] / around[COUNT] - mean * mean, 1e-6))
    places = np.minimum(np.maximum((sizes - mean) / spread + KNOTS // 2, 0), KNOTS - 1)
    knots = np.minimum(places.astype(int), KNOTS - 2)
    shares = np.rint((places - knots) * _GRAIN) / _GRAIN

    bins, size = columns * BINS + knots + np.where(values > 0, POSITIVE, NEGATIVE), len(lengths)
    counts = np.bincount(bins, 1 - shares, size * BINS) + np.bincount(bins + 1, shares, size * BINS)
    counts[ZERO::BINS] = lengths - moments[COUNT]
    return np.asarray(counts, float).reshape(size, BINS), moments.T


def count_strings(field: str, values: Sequence[str], by_length: bool) -> list[int]:
    """The histogram of a column of strings. Texts are counted `by_length`."""
    counts = [0] * BINS
    for value, count in Counter(values).items():
        if by_length or not value:
            place = max(len(value.encode()).bit_length() - 1, 0)
        else:
            place = _hash(field + value[:_HASHED_LETTERS])
        counts[STRINGS + place % STRING_BINS] += count
    return counts


@lru_cache(4096)
def _hash(text: str) -> int:
    """Stored histograms were counted with this hash, so it must not change."""
    key = hash_name(text)
    return (key ^ key >> 32) * 0x9E3779B97F4A7C15 >> 32


class Profile(NamedTuple):
    """What is judged of one field's histogram and moments."""

    absent: float
    zeros: float
    numbers: float
    """Those that are not zero."""
    strings: float
    sizes: float
    mean: float
    spread: float

    @property
    def present(self) -> float:
        return self.zeros + self.numbers + self.strings


def profiles(counts: Array, moments: Array) -> list[Profile]:
    kinds = np.add.reduceat(counts, [ABSENT, ZERO, POSITIVE, STRINGS], 1, float).T
    _, mean, square = moments.T / np.maximum(moments[:, COUNT], 1)
    spread = np.sqrt(np.maximum(square - mean * mean, 0))
    return list(map(Profile._make, np.array([*kinds, moments[:, COUNT], mean, spread]).T.tolist()))


def fault_of(usual: Profile, now: Profile, last_fault: int) -> int:
    """Judge a full window against the usual ones."""
    examples, present, present_now = usual.absent + usual.present, usual.present, now.present
    if examples < 2 * WINDOW:
        return HEALTHY
    if _has_halved(present, examples, present_now):
        return MISSING
    enough = present_now >= _FEWEST_VALUES
    if enough and abs(usual.strings / max(present, 1) - now.strings / present_now) > 0.5:
        return RETYPED
    if usual.sizes < _FEWEST_VALUES:
        return HEALTHY
    seldom_zero = usual.numbers > 0.9 * present
    if enough and seldom_zero and usual.spread > 1e-3 and now.zeros == present_now:
        return ZEROED
    return RESCALED if _is_rescaled(usual, now, last_fault == RESCALED) else HEALTHY


def _has_halved(present: float, examples: float, present_now: float) -> bool:
    pooled = (present + present_now) / (examples + WINDOW)
    error = math.sqrt(max(pooled * (1 - pooled), 0.0) * (1 / examples + 1 / WINDOW))
    fall = present / examples - present_now / WINDOW
    return fall > max(present / examples / 2, _STANDARD_ERRORS * error)


def _is_rescaled(usual: Profile, now: Profile, already: bool) -> bool:
    if now.sizes < FEWEST_SIZES:
        return already
    decades = abs(now.mean - usual.mean)
    error = usual.spread * math.sqrt(1 / now.sizes + 1 / usual.sizes)
    moved = decades > max(_DECADES, _STANDARD_ERRORS * error)
    # Another unit moves every value alike. A change in the mix of small and large ones does not.
    alike = now.spread < 1.5 * usual.spread + 0.2
    return (moved and alike) or (already and decades > _DECADES / 2)
