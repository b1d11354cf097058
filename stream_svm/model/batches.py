"""What goes into the model and what comes out, as columns with one entry for each example."""

from typing import NamedTuple

from stream_svm.compiled.arrays import Bytes, Floats, Ints

UNLABELLED = -1
SCORE_NOW = -1
NO_CLASS = -1
"""What a `--multiclass` model predicts until it has been taught a class."""
NO_FLAG, NOT_FLAGGED, FLAGGED = range(3)
"""A prediction has NO_FLAG without `--threshold` or `--flag-rate`."""


class Recall(NamedTuple):
    """Links late labels to what the model said at prediction time.

    A memo is one row of `memos`, `Model.memo_width` wide: all that the losses, the calibration
    and the choice of lanes need of a prediction. Rows only widen, and zeros pad an older one.

    Where `sources[i]` is SCORE_NOW, example i is scored and its memo is written to `memos[i]`.
    Otherwise example i is a late label: it is judged by `memos[sources[i]]` and then learned.
    That row was filled by the caller or by an earlier example of the same batch.
    """

    sources: Ints
    memos: Floats


class Examples(NamedTuple):
    """A batch to run in order. `starts` point into `data`, at packed examples."""

    data: bytes
    starts: Ints
    labels: Ints
    """Class numbers (binary: 0 negative, 1 positive), or UNLABELLED."""
    weights: Floats
    recall: Recall | None = None
    traffic: bool = False
    """Whether these are the stream itself. Otherwise, scoring them changes nothing."""


class Scores(NamedTuple):
    """What the model said of each example before learning it. Undefined for a late label."""

    classes: Ints
    scores: Floats
    probabilities: Floats
    steps: Ints
    flags: Bytes
