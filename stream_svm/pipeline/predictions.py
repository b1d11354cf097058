"""The published form of a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.strings import ByteStrings
from stream_svm.model import Model
from stream_svm.model.batches import FLAGGED, Scores
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.json_rows import Coded, Column, encode_rows


class Predictions(NamedTuple):
    """A batch of predictions as columns."""

    events: Events
    rows: Ints
    """Each one's position among the events."""
    scores: Scores
    outputs: Sequence[int | str | None]
    flagging: bool

    @classmethod
    def of(cls, model: Model, events: Events, rows: Ints, scores: Scores) -> "Predictions":
        return cls(events, rows, scores, model.classes.outputs, model.options.flagging)

    def encoded(self, topics: Sequence[str] = ()) -> ByteStrings:
        """As JSON. Given the names of the inputs, each says which record it is for."""
        events, rows, scores = self.events, self.rows, self.scores
        columns: dict[str, Column] = {
            "id": events.ids[rows].tolist(),
            "prediction": Coded(self.outputs, scores.classes),
            "score": scores.scores.tolist(),
            "probability": scores.probabilities.tolist(),
            "step": scores.steps,
        }
        if topics:
            columns["topic"] = Coded(topics, events.topics[rows])
            columns["partition"], columns["offset"] = events.partitions[rows], events.offsets[rows]
        if self.flagging:
            columns["flagged"] = Coded((False, True), (scores.flags == FLAGGED).astype(np.int64))
        if len(rows) and events.kept[rows[0]] is not None:
            columns["kept"] = events.kept[rows].tolist()
        return encode_rows(columns, len(rows))

    def as_lines(self) -> bytes:
        return self.encoded().data.tobytes()
