"""The published form of a prediction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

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

    rows: Sequence[int]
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
        self, topics: Sequence[str], partitions: Sequence[int], offsets: Sequence[int]
    ) -> bytes:
        """The lines for a topic, given the columns of all the batch's records."""
        places = pick(topics, self.rows), pick(partitions, self.rows), pick(offsets, self.rows)
        return _encode_lines(map(PlacedPrediction, *self[1:], *places))


def pick(column: Sequence[T], rows: Sequence[int]) -> Sequence[T]:
    """The entries at the ascending positions `rows`. Picking all of them costs nothing."""
    return column if len(rows) == len(column) else [column[i] for i in rows]
