"""Finds whole numbers that are codes, such as postcodes, in a sample of labelled examples.

What gives a code away is that its value tells the label and the next value tells another. A
quantity's neighbouring values have much the same labels.
"""

import math

import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints, Records
from stream_svm.compiled.jit import entry_point
from stream_svm.features.tokens import NUMBER, Tokens
from stream_svm.features.walk import FINE, Rules, walk
from stream_svm.model.storage.sections import record
from stream_svm.model.work import this_thread

SAMPLE = 4000
_FIELDS = 32
_FEWEST_VALUES = 12
_FEWEST_OF_OTHER_CLASSES = 30
_ROUGH = 0.2
_STANDARD_ERRORS = 5
_COLUMN = record(key=np.uint64(0), name=np.zeros(256, np.uint8), length=0)


@entry_point
def _gather(
    data: Bytes,
    starts: Ints,
    rules: Rules,
    tokens: Tokens,
    columns: Records,
    values: Records,
    fingerprints: Records,
) -> None:
    """The first fields to hold a whole number past 8 get a column. Smaller ones are learned well.

    An example's fingerprint is 0 if it has one feature, since it is then no sign of a copy.
    """
    for i in range(len(starts)):
        outcome, count, _ = walk(data, starts[i], rules, tokens)
        for token in tokens.items[: count if outcome == FINE else 0]:
            if count > 1:
                bits = np.float64(token.value).view(np.uint64)
                mixed = (fingerprints[i] ^ token.key ^ bits) * np.uint64(0x9E3779B97F4A7C15)
                fingerprints[i] = mixed ^ (mixed >> np.uint64(32))
            if token.kind != NUMBER or token.value != np.floor(token.value):
                continue
            for at in range(len(columns)):
                column = columns[at]
                if not column.key and abs(token.value) > 8:
                    column.key, column.length = token.key, token.length
                    for letter in range(token.length):
                        column.name[letter] = tokens.letters[token.start + letter]
                if column.key == token.key:
                    values[i, at] = token.value
                if column.key == token.key or not column.key:
                    break


class CodeFinder:
    """It holds the first SAMPLE labelled examples that it is shown."""

    def __init__(self) -> None:
        self.size = 0
        self._columns = np.zeros(_FIELDS, _COLUMN)
        self._sample: tuple[Records, ...] = (
            np.empty((SAMPLE, _FIELDS)),
            np.empty(SAMPLE, np.uint64),
            np.empty(SAMPLE, np.int64),
        )

    def add(self, data: Bytes, starts: Ints, labels: Ints, rules: Rules) -> None:
        n = min(len(starts), SAMPLE - self.size)
        values, fingerprints, classes = (each[self.size : self.size + n] for each in self._sample)
        values[:], fingerprints[:], classes[:] = np.nan, 0, labels[:n]
        tokens = this_thread.work.tokens
        _gather(data, starts[:n], rules, tokens, self._columns, values, fingerprints)
        self.size += n

    def codes(self) -> list[str]:
        values, fingerprints, labels = (each[: self.size] for each in self._sample)
        # A copy of an example, as in a second epoch, would make any value seem to tell its label.
        original = fingerprints == 0
        original[np.unique(fingerprints, return_index=True)[1]] = True
        return [
            column["name"][: column["length"]].tobytes().decode(errors="ignore")
            for column, numbers in zip(self._columns, values[original].T, strict=True)
            if column["key"] and _is_code(numbers, labels[original])
        ]


def _is_code(numbers: Records, labels: Ints) -> bool:
    """Compare the chance that two labels agree at one value with that at two neighbouring ones."""
    present, classes = ~np.isnan(numbers), np.bincount(labels)
    distinct, places = np.unique(numbers[present], return_inverse=True)
    counts = np.zeros((len(distinct), len(classes)))
    np.add.at(counts, (places, labels[present]), 1)
    counts = counts[counts.sum(1) > 1]
    if len(counts) < _FEWEST_VALUES or len(labels) - classes.max() < _FEWEST_OF_OTHER_CLASSES:
        return False
    sizes = counts.sum(1)
    within = (counts * (counts - 1)).sum(1) / (sizes * (sizes - 1))
    between = (counts[1:] * counts[:-1]).sum(1) / (sizes[1:] * sizes[:-1])
    roughness = ((within[1:] + within[:-1]) / 2 - between) @ np.minimum(sizes[1:], sizes[:-1])
    impurity = 1 - np.square(classes / len(labels)).sum()
    chance = 2 * math.sqrt(len(counts))
    return bool(roughness / impurity > max(_ROUGH * len(labels), _STANDARD_ERRORS * chance))
