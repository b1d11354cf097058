"""Class weights (`--class-weight`), which multiply an example's own weight."""

from stream_svm.compiled.jit import compiled
from stream_svm.model.storage.state import State

_GENTLEST = 0.02
"""So that one very rare class cannot stall the learning of the others."""


@compiled
def class_weight(state: State, label: int) -> float:
    """Balanced weights give each class taught so far the same total, and they average 1."""
    if not state.settings[0].balanced:
        return float(state.settings[0].class_weights[label])
    examples, classes = 0.0, 0
    for count in state.class_counts:
        examples += count
        classes += count > 0
    return float(examples / (classes * state.class_counts[label]))


@compiled
def tempering(state: State) -> float:
    """What the self-tuning learner multiplies class weights by: Σweight / Σweight² over examples.

    Its steps stop near margin 1, so a rare class's weight of 250 would count for little more
    than 1. This keeps the ratio between classes by making the light ones lighter instead.
    """
    weights = squares = 0.0
    for label, count in enumerate(state.class_counts):
        if count:
            weight = class_weight(state, label)
            weights += count * weight
            squares += count * weight * weight
    return max(weights / squares, _GENTLEST)
