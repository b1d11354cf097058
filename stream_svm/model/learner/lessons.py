"""What a batch of late labels is to teach, and what it must first take back.

An assumed label, a correction and a withdrawal are all one thing: an example's label changes from
a to b, either of which may be none. The loop then takes back the step for a, and takes one for b.
"""

from stream_svm.compiled.arrays import Flags, Floats
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.model.batches import ASSUMED, TEACH, UNLABELLED, Batch

MOST_ASSUMED_PER_OTHER = 30.0
"""Assumed labels are many and some are wrong. Together they weigh at most this many times what all
other labels do, or else the hinge loss would be least for a model that always predicts them."""
_LIGHTEST = 0.01


@entry_point
def plan(batch: Batch, counts: Floats, stamp: float, firsts: Flags) -> None:
    """Fill in `learned`, `undone` and `step_weights`, and record each example's new label.

    `counts` is a copy of the class counts. `firsts` marks each example's first lesson.
    """
    for i, action in enumerate(batch.actions):
        saved, label, assumed = batch.saved[batch.sources[i]], batch.labels[i], action & ASSUMED > 0
        weight = 0.0 if label == UNLABELLED else batch.weights[i]
        batch.learned[i] = False
        if not action & TEACH:
            continue
        had, saved.weight = saved.weight, weight
        if had == saved.weight and (not had or (saved.label == label and saved.assumed == assumed)):
            continue  # The model has learned just this.
        if had:
            batch.undone[i], batch.undone_weights[i] = saved.label, had
            counts[saved.label] = max(counts[saved.label] - 1, 0.0)
        if saved.weight:
            batch.learned[i] = True
            counts[label] += 1
            batch.step_weights[i] *= _lightness(counts, label) if assumed else 1.0
        firsts[i] = not saved.stamp
        saved.label, saved.assumed, saved.stamp, stamp = label, assumed, stamp, stamp + 1


@compiled
def _lightness(counts: Floats, assumed: int) -> float:
    others = -counts[assumed]
    for count in counts:
        others += count
    return float(min(max(MOST_ASSUMED_PER_OTHER * others / counts[assumed], _LIGHTEST), 1.0))
