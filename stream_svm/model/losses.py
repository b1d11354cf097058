"""Margins, the hinge loss, the 0-1 loss, and their running sums.

With two classes and y = ±1, the margin is m = y(w·x + b). With more, each class has its own w
and b, and the margin is the true class's score less the best other score (Crammer and Singer).
Either way a wrong prediction has m ≤ 0, so the hinge loss bounds the 0-1 loss.
"""

from typing import Any

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.storage.state import State

RECENT = 1000
"""The recent means are plain means up to this many examples, and exponential ones after."""


@compiled
def hinge_loss(margin: float) -> float:
    """The slack ξ that the soft-margin SVM would need for this example."""
    return max(0.0, 1.0 - margin)


@compiled
def zero_one_loss(margin: float) -> int:
    """A margin of exactly zero is an error."""
    return 1 if margin <= 0 else 0


@compiled
def is_known(state: State, number: int) -> bool:
    """A class takes part once it is declared or taught, whenever it was given its number."""
    if number >= len(state.class_counts):  # With no class yet, there is still one output.
        return False
    return bool(number < state.settings[0].declared or state.class_counts[number] > 0)


@compiled
def best_class(state: State, scores: Floats, but: int) -> int:
    """The highest-scoring known class other than `but`."""
    best = NO_CLASS
    for candidate in range(len(state.class_counts)):
        if candidate == but or not is_known(state, candidate):
            continue
        if best == NO_CLASS or scores[candidate] > scores[best]:
            best = candidate
    return best


@compiled
def margin_and_rival(state: State, scores: Floats, label: int) -> tuple[float, int, int]:
    """Return the margin, the output whose score raises it, and the one whose score lowers it.

    Either may be NO_CLASS, which scores zero: a binary model's one output has no rival.
    """
    if not state.settings[0].multiclass:
        return (scores[0], 0, NO_CLASS) if label == 1 else (-scores[0], NO_CLASS, 0)
    rival = best_class(state, scores, label)
    return scores[label] - (0.0 if rival == NO_CLASS else scores[rival]), label, rival


@compiled
def count_losses(state: State, margin: float, predicted: int, label: int) -> None:
    totals = state.totals[0]
    hinge, error = hinge_loss(margin), zero_one_loss(margin)
    majority_error = best_class(state, state.class_counts, NO_CLASS) != label
    totals.examples += 1
    totals.hinge_loss += hinge
    totals.zero_one_loss += error
    totals.inside_margin += 0 < margin < 1
    totals.beyond_margin += margin >= 1
    totals.majority_errors += majority_error
    totals.block_errors += error
    share = 1 / min(totals.examples, RECENT)
    totals.recent_hinge_loss += share * (hinge - totals.recent_hinge_loss)
    totals.recent_zero_one_loss += share * (error - totals.recent_zero_one_loss)
    totals.recent_majority_error += share * (majority_error - totals.recent_majority_error)
    _count_confusion(state, totals, predicted, label)


@compiled
def _count_confusion(state: State, totals: Any, predicted: int, label: int) -> None:
    """Count each class against the rest. In a binary model only the positive one is counted."""
    for positive in range(0 if state.settings[0].multiclass else 1, len(state.class_counts)):
        said, was = predicted == positive, label == positive
        if was or is_known(state, positive):
            totals.true_positives += said & was
            totals.false_positives += said & (not was)
            totals.false_negatives += (not said) & was
            totals.true_negatives += not (said | was)
