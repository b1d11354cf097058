"""Margins, the hinge loss and the 0-1 loss.

With two classes and y = ±1, the margin is m = y(w·x + b). With more, each class has its own w
and b, and the margin is the true class's score less the best other score (Crammer and Singer).
Either way a wrong prediction has m ≤ 0, so the hinge loss bounds the 0-1 loss.
"""

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.svm.class_counts import ClassCounts


@compiled
def hinge_loss(margin: float) -> float:
    """The slack ξ that the soft-margin SVM would need for this example."""
    return max(0.0, 1.0 - margin)


@compiled
def zero_one_loss(margin: float) -> int:
    """A margin of exactly zero is an error."""
    return 1 if margin <= 0 else 0


@compiled
def margin_and_rival(classes: ClassCounts, scores: Floats, label: int) -> tuple[float, int]:
    """The margin, and the class whose score it is measured against. A binary model has none."""
    if not classes.multiclass:
        return scores[0] * (2 * label - 1), NO_CLASS
    rival = classes.best(scores, label)
    return scores[label] - (0.0 if rival == NO_CLASS else scores[rival]), rival


@compiled
def predict(classes: ClassCounts, scores: Floats) -> tuple[int, float]:
    """The predicted class, and its lead over the runner-up. A binary model's lead is its score."""
    if not classes.multiclass:
        return (1 if scores[0] > 0 else 0), scores[0]
    winner = classes.best(scores, NO_CLASS)
    return winner, (0.0 if winner == NO_CLASS else margin_and_rival(classes, scores, winner)[0])
