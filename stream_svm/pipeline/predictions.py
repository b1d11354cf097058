"""The published form of a prediction."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

from stream_svm.compiled.arrays import Ints

_encode_lines = msgspec.json.Encoder().encode_lines
_NOWHERE = (repeat(UNSET),) * 3


class Prediction(msgspec.Struct, gc=False):
    """A field that is UNSET is left out."""

    id: str | int | None
    prediction: int | str | None
    score: float
    probability: float
    step: int
    topic: str | UnsetType
    partition: int | UnsetType
    offset: int | UnsetType
    flagged: bool | UnsetType = UNSET
    kept: dict[str, Any] | UnsetType = UNSET


class Predictions(NamedTuple):
    """A batch of predictions as columns."""

    rows: Ints
    """Each one's position among the events."""
    ids: Sequence[str | int | None]
    predictions: Sequence[int | str | None]
    scores: Sequence[float]
    probabilities: Sequence[float]
    steps: Sequence[int]
    flagged: Sequence[bool] | None
    kept: Sequence[dict[str, Any]] | None

    def objects(self, places: Sequence[Iterable[Any]] = _NOWHERE) -> Iterable[Prediction]:
        """`places` are the topics, partitions and offsets of the input records."""
        columns = [self.ids, self.predictions, self.scores, self.probabilities, self.steps, *places]
        if self.flagged or self.kept:
            columns += [self.flagged or repeat(UNSET), self.kept or repeat(UNSET)]
        return map(Prediction, *columns)

    def as_lines(self, places: Sequence[Iterable[Any]] = _NOWHERE) -> bytes:
        return _encode_lines(self.objects(places))
