"""What a batch of late labels is to teach, and what it must first take back.

An assumed label, a correction and a withdrawal are all one thing: an example's label changes from
a to b, either of which may be none. The loop then takes back the step for a, and takes one for b.
"""

from stream_svm.compiled.arrays import Flags
from stream_svm.compiled.jit import entry_point
from stream_svm.model.batches import ASSUMED, TEACH, UNLABELLED, Batch


@entry_point
def plan(batch: Batch, stamp: float, firsts: Flags) -> None:
    """Fill in `learned`, `undone` and `undone_weights`, and record each example's new label.

    `firsts` marks the steps at which an example is learned for the first time.
    """
    for i, action in enumerate(batch.actions):
        saved, label, assumed = batch.saved[batch.sources[i]], batch.labels[i], action & ASSUMED > 0
        weight = 0.0 if label == UNLABELLED else batch.weights[i]
        batch.learned[i] = False
        if not action & TEACH:
            continue
        had, saved.weight = saved.weight, weight
        if had == saved.weight and (not had or (saved.label == label and saved.assumed == assumed)):
            continue  # The model already holds this label, at this weight.
        if had:
            batch.undone[i], batch.undone_weights[i] = saved.label, had
        batch.learned[i] = saved.weight > 0
        firsts[i] = not saved.stamp
        saved.label, saved.assumed, saved.stamp, stamp = label, assumed, stamp, stamp + 1
