"""What goes into the model and what comes out, as columns with one entry for each example."""

import math
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Floats, Ints, Objects, Records
from stream_svm.model.storage.sections import record

UNLABELLED = -1
NO_CLASS = -1
"""What a `--multiclass` model predicts until it has been taught a class."""
NO_FLAG, NOT_FLAGGED, FLAGGED = range(3)
"""A prediction has NO_FLAG without `--threshold` or `--flag-rate`."""

SCORE, TEACH, COUNT, ASSUMED = 1, 2, 4, 8
"""The bits of an action. SCORE makes an example's prediction. TEACH makes the label the one that
the model has learned for it, in place of any earlier one. COUNT adds it to the losses. ASSUMED says
that the label is only the one from `--on-timeout`."""

SAVED = record(
    # The prediction.
    lead=0.0,  # A binary model's score, or else the winner's lead over the runner-up.
    probability=0.0,  # NaN if it is not known.
    votes=np.zeros((2, 8), np.int8),  # The class that each of the default learner's lanes chose.
    predicted=np.int8(0),
    flag=np.uint8(0),
    # The label that was last learned, and the step that it caused.
    label=np.int8(0),
    assumed=False,
    weight=np.float32(0),  # The example's weight with that label, or 0 if none is learned.
    stamp=0.0,  # When it was learned: see eras.py.
    t=0.0,
    step_weight=np.float32(0),
    lengths=np.zeros((1, 8), np.float32),
    rivals=np.zeros((1, 8), np.int8),
    # When it entered and left its entities' positives, or 0.
    positive_since=0.0,
    positive_until=0.0,
)
"""All that a later label needs to know of its example. It is stored with the example."""
CONTRIBUTION = record(token=0, contribution=0.0)


class LateLabels(NamedTuple):
    """Turns a batch into steps, several of which may concern one example.

    The model updates `saved` in place. It has a row for each step, and then one for each example
    from an earlier batch. `sources[i]` is the row of step i's example: i itself if it is scored.
    """

    actions: Ints
    sources: Ints
    dates: Ints
    """The time of each step's example."""
    saved: Records
    class_scores: Floats
    """Of the examples from earlier batches."""
    assumed: int = UNLABELLED
    """The class number of `--on-timeout`."""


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
    coverage: Floats | None = None
    """With `--entity`, what each example's `count_30d` was divided by while the stream is young."""

    @property
    def sources(self) -> Ints:
        return self.late.sources if self.late else np.arange(len(self.starts))

    @property
    def actions(self) -> Ints:
        if self.late:
            return self.late.actions
        return np.where(np.asarray(self.labels) == UNLABELLED, SCORE, SCORE | TEACH | COUNT)


class Scores(NamedTuple):
    """What the model said of each example before learning it. Undefined without SCORE."""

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
    reviews: Flags
    reasons: Objects
    """A list of FieldContribution, or None."""

    @classmethod
    def of(
        cls, batch: "Batch", steps: Ints, reviews: Flags, reasons: Objects, multiclass: bool
    ) -> "Scores":
        saved, class_scores = batch.saved[: len(steps)], batch.class_scores[: len(steps)]
        classes, probabilities = saved["predicted"].astype(np.int64), saved["probability"]
        scores = class_scores[:, 0]
        if multiclass:
            scores = class_scores[np.arange(len(saved)), classes]
            scores, probabilities = np.where(classes == NO_CLASS, 0.0, (scores, probabilities))
        said = classes, scores, probabilities, steps, saved["flag"]
        return cls(*said, saved, class_scores, batch.ends, reviews, reasons)


class ReasonsWanted(NamedTuple):
    most: int = 0
    for_flags: bool = False
    """Otherwise they explain the predicted class."""
    lowest_score: float = -math.inf
    """No lower score can be flagged, so it needs none."""


NO_REASONS = ReasonsWanted()


class Batch(NamedTuple):
    """`Examples` as the learner's loop takes them, and then what it writes for each."""

    data: Bytes
    starts: Ints
    labels: Ints
    weights: Floats
    step_weights: Floats
    """The weights that the learner goes by: see learner/balance.py."""
    actions: Ints
    sources: Ints
    learned: Flags
    """Whether to learn it. The loop clears this where the example cannot be read."""
    final: Flags
    """Whether its label can never change. Only then may it be rehearsed."""
    undone: Ints
    """The label to take back first, or UNLABELLED."""
    undone_weights: Floats
    saved: Records
    class_scores: Floats
    """[row of `saved`, output]."""
    tenants: Ints
    ends: Ints
    largest: Records
    """[step, `wanted.most`], as CONTRIBUTION. The places that a step does not fill are 0."""
    wanted: ReasonsWanted
    usual: int = UNLABELLED
    """The assumed class, or else the negative one. UNLABELLED takes `step_weights` as final."""


class Labelled(NamedTuple):
    """The examples that a batch counts, each with the prediction that was published for it."""

    labels: Ints
    saved: Records
