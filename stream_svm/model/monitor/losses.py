"""Running sums of the hinge loss, the 0-1 loss and the confusion counts.

To add a counter, give `Totals` a field, add to it in `_count`, and name it in service/metrics.py.
It is then stored, shown by `model show` and `replay`, and exported.
"""

from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.model.batches import COUNT, NO_CLASS, UNLABELLED, Batch
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import allocated
from stream_svm.model.svm.class_counts import ClassCounts
from stream_svm.model.svm.loss import hinge_loss, zero_one_loss

RECENT = 1000
"""The recent means are plain means up to this many examples, and exponential ones after."""


class Totals(Struct, frozen=True):
    """Unweighted test-then-train sums over the examples that this shard has counted.

    They only rise: a rollback keeps them, and other shards' examples are not in them.
    In a multiclass model the confusion counts are summed over the classes, each against the rest.
    """

    examples: int = 0
    hinge_loss: float = 0.0
    zero_one_loss: int = 0
    inside_margin: int = 0
    beyond_margin: int = 0
    majority_errors: int = 0
    true_positives: int = 0
    false_positives: int = 0
    true_negatives: int = 0
    false_negatives: int = 0
    drift_events: int = 0
    predicted_positives: float = 0.0
    """The sum of `probability`, in a binary model."""

    def mean(self, field: str) -> float:
        """A sum's mean over the examples, or 0 before the first."""
        return float(getattr(self, field) / max(self.examples, 1))


_SUMS = record(
    **asdict(Totals()), recent_hinge_loss=0.0, recent_zero_one_loss=0.0, recent_majority_error=0.0
)


class Losses:
    def __init__(self) -> None:
        self.sums = allocated(_SUMS, 1)

    @property
    def totals(self) -> Totals:
        return Totals(*self.sums[0].item()[: len(Totals.__struct_fields__)])

    def count(self, batch: Batch, classes: ClassCounts) -> Floats:
        """Return each step's margin. `classes` is a copy from before the batch, and is used up."""
        margins = np.empty(len(batch.labels))
        _count_all(self.sums, batch, classes, margins)
        return margins


@entry_point
def _count_all(sums: Records, batch: Batch, classes: ClassCounts, margins: Floats) -> None:
    for i, label in enumerate(batch.labels):
        if batch.actions[i] & COUNT:
            saved = batch.saved[batch.sources[i]]
            margins[i] = _margin(classes, saved, batch.class_scores[batch.sources[i]], label)
            _count(sums[0], classes, margins[i], saved, label)
        if batch.undone[i] != UNLABELLED:
            classes.counts[batch.undone[i]] = max(classes.counts[batch.undone[i]] - 1, 0.0)
        if batch.learned[i]:
            classes.counts[label] += 1


@compiled
def _margin(classes: ClassCounts, saved: Any, scores: Floats, label: int) -> float:
    """The margin of a prediction as it was made. A class unknown at the time is an error."""
    if not classes.multiclass:
        return float(saved.lead * (2 * label - 1))
    if saved.predicted == label or saved.predicted == NO_CLASS:
        return float(saved.lead)
    return float(min(scores[label] - scores[saved.predicted], 0.0))


@compiled
def _count(sums: Any, classes: ClassCounts, margin: float, saved: Any, label: int) -> None:
    hinge, error = hinge_loss(margin), zero_one_loss(margin)
    majority_error = classes.best(classes.counts, NO_CLASS) != label
    sums.examples += 1
    sums.hinge_loss += hinge
    sums.zero_one_loss += error
    sums.inside_margin += 0 < margin < 1
    sums.beyond_margin += margin >= 1
    sums.majority_errors += majority_error
    sums.predicted_positives += 0.0 if classes.multiclass else saved.probability
    share = 1 / min(sums.examples, RECENT)
    sums.recent_hinge_loss += share * (hinge - sums.recent_hinge_loss)
    sums.recent_zero_one_loss += share * (error - sums.recent_zero_one_loss)
    sums.recent_majority_error += share * (majority_error - sums.recent_majority_error)
    # Each class is counted against the rest. In a binary model only the positive one is.
    for positive in range(0 if classes.multiclass else 1, len(classes.counts)):
        said, was = saved.predicted == positive, label == positive
        if was or classes.is_known(positive):
            sums.true_positives += said & was
            sums.false_positives += said & (not was)
            sums.false_negatives += (not said) & was
            sums.true_negatives += not (said | was)
