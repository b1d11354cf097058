"""A survey of some labelled examples in a row, for fields that are misread or leak the label.

Each process takes its own, and none of it is stored.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.features.packing import cut_out
from stream_svm.features.walk import BY_TYPE, IGNORE
from stream_svm.model.health.columns import FieldValues, columns_of, mode_of, only
from stream_svm.model.health.leaks import Leaks

_STAGES = (100, 1000, 4000)
"""The survey is read when it has this many examples, and the last reading ends it."""
_MOST_BYTES = 2 << 20
_CUT_AT_ONCE = 500
_ENOUGH_STRINGS, _ENOUGH_FOR_AN_ID = 30, 500
_JUDGED_STRINGS = 100
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_FEWEST_CODES = 12
_FEWEST_OF_OTHER_CLASSES = 30
_ROUGH = 0.2
_STANDARD_ERRORS = 5
_STEPS_OF_A_QUANTITY = 3
_FEWEST_VALUES = 8


class Suspicion(NamedTuple):
    kind: str
    """What a field looks like: "numbers", "text", "id", "entity", "codes" or "leak"."""
    label: int = 0
    """The class that a leak is filled for."""


class Survey:
    def __init__(self, modes: dict[str, int]) -> None:
        self.suspicions: dict[str, Suspicion] = {}
        self.fields: set[str] = set()
        """The names of all the fields that it has seen."""
        self.is_open = True
        self._earlier: dict[str, Suspicion] = {}
        self._modes, self._read_at, self._bytes = modes, 0, 0
        self._examples: list[bytes] = []
        self._labels: list[int] = []

    @property
    def _is_full(self) -> bool:
        return len(self._examples) == _STAGES[-1] or self._bytes >= _MOST_BYTES

    def add(self, data: bytes, starts: NDArray[np.int64], labels: NDArray[np.int64]) -> None:
        for at in range(0, len(starts), _CUT_AT_ONCE):
            if self._is_full:
                return
            room = min(_STAGES[-1] - len(self._examples), _CUT_AT_ONCE)
            examples = cut_out(data, starts[at : at + room])
            sizes = list(accumulate(map(len, examples), initial=self._bytes))
            count = min(bisect_left(sizes, _MOST_BYTES), len(examples))
            self._examples += examples[:count]
            self._labels += labels[at : at + count].tolist()
            self._bytes = sizes[count]

    def read(self, final: bool) -> None:
        """Bring `suspicions` up to date. With `final` no more examples will come."""
        size = len(self._examples)
        if not (final or self._is_full):
            size = max((stage for stage in _STAGES if stage <= size), default=0)
        if size > self._read_at:
            self._read_at, self.suspicions = size, self._earlier | dict(self._find(size))
        if self._is_full:
            self.is_open, self._examples, self._labels = False, [], []

    def repeat_for(self, fields: set[str]) -> None:
        """Take another survey, of fields that have appeared since the last."""
        self.fields |= fields
        self.is_open, self._read_at, self._bytes = True, 0, 0
        self._earlier = self.suspicions

    def _find(self, size: int) -> Iterator[tuple[str, Suspicion]]:
        examples, labels = self._examples[:size], np.array(self._labels[:size])
        columns = [column for column in columns_of(examples, _FEWEST_VALUES) if column.values]
        self.fields |= {column.field for column in columns}
        # A copy of an example, as in a second epoch, would make any value seem to tell its label.
        original = np.zeros(size, np.bool_)
        original[list({example: i for i, example in enumerate(examples)}.values())] = True
        original |= len(columns) == 1  # Examples of one field are often equal by chance.
        sparse = 4 * sum(len(column.values) for column in columns) < size * len(columns)
        leaks = Leaks(labels, original, sparse)
        for column in columns:
            mode = mode_of(column.field, self._modes)
            if mode == IGNORE or not column.field:  # No option can name a whole example.
                continue
            if (label := leaks.class_of(column, mode)) is not None:
                yield column.field, Suspicion("leak", label)
            elif mode == BY_TYPE and (kind := _kind_of(column, labels, original)):
                yield column.field, Suspicion(kind)


def _kind_of(column: FieldValues, labels: NDArray[Any], original: NDArray[np.bool_]) -> str | None:
    if kind := _kind_of_strings(column, len(labels)):
        return kind
    return "codes" if _are_codes(only(column, {int, float}), labels, original) else None


def _kind_of_strings(column: FieldValues, examples: int) -> str | None:
    strings = list(only(column, {str}).values) if str in column.types else []
    if list in column.types:
        lists = (items for items in only(column, {list}).values if items and type(items[0]) is str)
        strings += [item for items in lists for item in items if type(item) is str]
    distinct = list(dict.fromkeys(filter(None, strings)))
    if len(distinct) < min(_ENOUGH_STRINGS, max(examples / 2, 8)):  # A short file has few to show.
        return None
    judged, new_share = distinct[:_JUDGED_STRINGS], len(distinct) / examples
    if sum(bool(_NUMBER.fullmatch(value)) for value in judged) > 0.9 * len(judged):
        return "numbers"
    many = len(distinct) >= _ENOUGH_STRINGS and new_share > 0.2
    if many and sum(map(_is_sentence, judged)) > 0.5 * len(judged):
        return "text"
    filled = len(strings) - strings.count("")
    if len(distinct) < max(_ENOUGH_FOR_AN_ID, filled / 2):
        return None
    if list in column.types:  # An entity is one value.
        return "id" if len(distinct) >= 0.8 * filled else None
    return "id" if len(distinct) > 0.99 * filled else "entity"


def _is_sentence(value: str) -> bool:
    unspaced = len(value) >= 6 and len(value.encode()) > 2.5 * len(value)
    return unspaced or len(value.split()) >= 4


def _are_codes(column: FieldValues, labels: NDArray[Any], original: NDArray[np.bool_]) -> bool:
    """Whether whole numbers are codes, such as postcodes.

    A code tells the label, and the next code tells another, while a quantity's neighbouring values
    have much the same labels. So this compares the chance that two labels agree at one value with
    that at two neighbouring values. A quantity may have a few sharp steps, which are left out.
    """
    first = column.values[:_JUDGED_STRINGS]
    if len(column.values) < 2 * _FEWEST_CODES or any(value % 1 for value in first):
        return False
    places = np.array(column.places)
    kept, classes = original[places], np.bincount(labels[original])
    if classes.sum() - classes.max() < _FEWEST_OF_OTHER_CLASSES:
        return False
    distinct, ranks = np.unique(np.array(column.values, float)[kept], return_inverse=True)
    cells = ranks * len(classes) + labels[places[kept]]
    counts = np.bincount(cells, minlength=len(distinct) * len(classes)).reshape(-1, len(classes))
    counts = counts[counts.sum(1) > 1]
    if len(counts) < _FEWEST_CODES:
        return False
    sizes = counts.sum(1)
    within = (counts * (counts - 1)).sum(1) / (sizes * (sizes - 1))
    between = (counts[1:] * counts[:-1]).sum(1) / (sizes[1:] * sizes[:-1])
    steps = ((within[1:] + within[:-1]) / 2 - between) * np.minimum(sizes[1:], sizes[:-1])
    roughness = np.sort(steps)[:-_STEPS_OF_A_QUANTITY].sum()
    impurity = 1 - np.square(classes / classes.sum()).sum()
    chance = 2 * math.sqrt(len(counts))
    return bool(roughness / impurity > max(_ROUGH * classes.sum(), _STANDARD_ERRORS * chance))
