"""The published form of a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.strings import ByteStrings
from stream_svm.model import Model
from stream_svm.model.batches import FLAGGED, Scores
from stream_svm.options import ModelOptions
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.json_rows import Coded, Column, encode_rows


class Predictions(NamedTuple):
    """A batch of predictions as columns."""

    events: Events
    rows: Ints
    """Each one's position among the events."""
    scores: Scores
    outputs: Sequence[int | str | None]
    options: ModelOptions

    @classmethod
    def of(cls, model: Model, events: Events, rows: Ints, scores: Scores) -> "Predictions":
        return cls(events, rows, scores, model.classes.outputs, model.options)

    def encoded(self, topics: Sequence[str] = (), name: str = "") -> ByteStrings:
        """As JSON. Given the inputs' names and the model's, each says where it comes from."""
        events, rows, scores = self.events, self.rows, self.scores
        columns: dict[str, Column] = {
            "id": events.ids[rows].tolist(),
            "prediction": Coded(self.outputs, scores.classes),
            "score": scores.scores.tolist(),
            "probability": scores.probabilities.tolist(),
            "step": scores.steps,
        }
        if name:
            columns["model"] = Coded((name,), np.zeros(len(rows), np.int64))
        if topics:
            columns["topic"] = Coded(topics, events.topics[rows])
            columns["partition"], columns["offset"] = events.partitions[rows], events.offsets[rows]
        if self.options.flagging:
            columns["flagged"] = Coded((False, True), (scores.flags == FLAGGED).astype(np.int64))
        if self.options.review_rate:
            columns["review"] = Coded((False, True), scores.reviews.astype(np.int64))
        if self.options.reasons:
            given = np.not_equal(scores.reasons, np.array(None))
            lists = [msgspec.UNSET, *scores.reasons[given]]
            columns["reasons"] = Coded(lists, given.cumsum() * given)
        if len(rows) and events.kept[rows[0]] is not None:
            columns["kept"] = events.kept[rows].tolist()
        return encode_rows(columns, len(rows))

    def as_lines(self, name: str = "") -> bytes:
        return self.encoded(name=name).data.tobytes()
