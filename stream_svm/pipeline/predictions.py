"""The published form of a prediction."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints

T = TypeVar("T")
_encode_lines = msgspec.json.Encoder().encode_lines


class Prediction(msgspec.Struct, gc=False):
    id: str | int | None
    prediction: int | str | None
    score: float
    probability: float
    step: int


class PlacedPrediction(Prediction, gc=False):
    """A prediction with the place of its input record."""

    topic: str
    partition: int
    offset: int


class Predictions(NamedTuple):
    """A batch of predictions as columns: each one's record, then the fields of `Prediction`."""

    rows: Ints
    ids: Sequence[str | int | None]
    predictions: Sequence[int | str | None]
    scores: Sequence[float]
    probabilities: Sequence[float]
    steps: Sequence[int]

    def objects(self) -> Iterable[Prediction]:
        return map(Prediction, *self[1:])

    def as_lines(self) -> bytes:
        return _encode_lines(self.objects())

    def as_placed_lines(
        self, topics: Iterable[str], partitions: Iterable[int], offsets: Iterable[int]
    ) -> bytes:
        """The lines for a topic, given the place of each prediction's record."""
        return _encode_lines(map(PlacedPrediction, *self[1:], topics, partitions, offsets))


def pick(column: Sequence[T], rows: Ints) -> Sequence[T]:
    """The entries at the ascending positions `rows`. Picking all of them costs nothing."""
    if len(rows) == len(column):
        return column
    wanted = np.zeros(len(column), np.bool_)
    wanted[rows] = True
    return list(compress(column, wanted.tobytes()))
