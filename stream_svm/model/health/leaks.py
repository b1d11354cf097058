"""Finds the fields that are filled for one class alone, as those written after the outcome are."""

from collections.abc import Iterable
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from stream_svm.model.health.columns import FieldValues, present
from stream_svm.spelling import MAY_MEAN_MISSING

_FEWEST_FILLED = 8
_CHANCE = 1e-8
_STRAYS = 0.02
"""Other classes may have this share of the filled values that chance would give them."""
_SOME, _NEARLY_ALL = 0.25, 0.9
"""How much of its class a leak must cover. An honest word or count is often found in one class
alone, so it takes nearly all in sparse examples, and where 0 or "N/A" may stand for empty."""


class Leaks:
    """Judges the columns of one sample. Only its `original` examples count."""

    def __init__(
        self, labels: NDArray[np.int64], original: NDArray[np.bool_], sparse: bool
    ) -> None:
        self._labels, self._original = labels, original
        self._sizes = np.bincount(labels[original])
        self._coverage = _NEARLY_ALL if sparse else _SOME
        self._fewest = self._coverage * float(self._sizes[self._sizes > 0].min())

    def class_of(self, column: FieldValues, mode: int) -> int | None:
        """The one class that a field is filled for, if there is such a class."""
        if len(column.values) < self._fewest:
            return None
        label, parts = None, [part.places for part in present(column, mode)]
        if sum(map(len, parts)) < len(self._labels):
            label = self._only_class(chain.from_iterable(parts), self._coverage)
        blanks = (0, *MAY_MEAN_MISSING) if str in column.types else (0,)
        if label is None and sum(map(column.values.count, blanks)) >= _SOME * len(self._labels):
            filled = (value and value not in blanks for value in column.values)
            label = self._only_class(compress(column.places, filled), _NEARLY_ALL)
        return label

    def _only_class(self, filled: Iterable[int], coverage: float) -> int | None:
        places = np.fromiter(filled, np.int64)
        labels = self._labels[places[self._original[places]]]
        if len(labels) < _FEWEST_FILLED:
            return None
        counts = np.bincount(labels)
        label = int(counts.argmax())
        inside, share = int(counts[label]), self._sizes[label] / self._sizes.sum()
        pure = len(labels) - inside <= _STRAYS * len(labels) * (1 - share)
        covers = inside >= coverage * self._sizes[label]
        return label if pure and covers and share**inside < _CHANCE else None
