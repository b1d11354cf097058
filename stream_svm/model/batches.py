"""What goes into the model and what comes out, as columns with one entry for each example."""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Floats, Ints, Records

UNLABELLED = -1
NO_CLASS = -1
"""What a `--multiclass` model predicts until it has been taught a class."""
NO_FLAG, NOT_FLAGGED, FLAGGED = range(3)
"""A prediction has NO_FLAG without `--threshold` or `--flag-rate`."""

SAVED_PREDICTION = np.dtype(
    [
        ("lead", "<f8"),  # A binary model's score, or else the winner's lead over the runner-up.
        ("probability", "<f8"),  # NaN if it is not known.
        ("votes", "i1", (2, 8)),  # The class that each of the default learner's lanes predicted.
        ("predicted", "i1"),
        ("flag", "u1"),
    ]
)
"""All that a late label needs of its example's prediction. It is stored with the example."""


class LateLabels(NamedTuple):
    """Links each example of a batch to the prediction that its label is judged by.

    `sources[i]` is i for an example that is scored now. For a late label it is an earlier example
    of the batch, or else the batch's length plus a row of `saved` and `class_scores`.
    """

    sources: Ints
    saved: Records
    class_scores: Floats


class Examples(NamedTuple):
    """A batch to run in order. `starts` point into `data`, at packed examples."""

    data: bytes
    starts: Ints
    labels: Ints
    """Class numbers (binary: 0 negative, 1 positive), or UNLABELLED."""
    weights: Floats
    late: LateLabels | None = None
    from_stream: bool = False
    """False for a request such as `/predict`, which entities, flags and fields do not count."""

    @property
    def sources(self) -> Ints:
        return self.late.sources if self.late else np.arange(len(self.starts))


class Scores(NamedTuple):
    """What the model said of each example before learning it. Undefined for a late label."""

    classes: Ints
    scores: Floats
    probabilities: Floats
    steps: Ints
    flags: Bytes
    saved: Records
    class_scores: Floats
    """[example, output]: a binary model has one output, and others have one for each class."""
    ends: Ints
    """Where each example ends in the batch's data."""

    @classmethod
    def of(
        cls, saved: Records, class_scores: Floats, steps: Ints, ends: Ints, multiclass: bool
    ) -> "Scores":
        classes, probabilities = saved["predicted"].astype(np.int64), saved["probability"]
        scores = class_scores[:, 0]
        if multiclass:
            scores = class_scores[np.arange(len(saved)), classes]
            scores, probabilities = np.where(classes == NO_CLASS, 0.0, (scores, probabilities))
        return cls(classes, scores, probabilities, steps, saved["flag"], saved, class_scores, ends)


class Batch(NamedTuple):
    """`Examples` as the learner's loop takes them, and then what it writes for each."""

    data: Bytes
    starts: Ints
    labels: Ints
    weights: Floats
    sources: Ints
    learned: Flags
    """Whether to learn it. The loop clears this where the example cannot be read."""
    saved: Records
    """Its prediction. Rows past the batch's own hold those of earlier batches."""
    class_scores: Floats
    tenants: Ints
    ends: Ints


class Labelled(NamedTuple):
    """A batch's labelled examples, each with the prediction that was published for it."""

    labels: Ints
    learned: Flags
    saved: Records
    class_scores: Floats
