"""Lightens the common class's steps, where assumed labels or weights would drown the rare class.

If one class outweighs the other wherever x is, the hinge loss is least for w = 0, which ranks
nothing. So the common class's steps are lightened, by feedback on how often the model predicts the
rare class. That undoes only what `--on-timeout` or the examples' weights have added: labels that
are real and of equal weight are learned as they are.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.jit import compiled
from stream_svm.model.storage.sections import record

MOST_ASSUMED_PER_OTHER = 30.0
"""All assumed labels together weigh at most this many times what the other class does."""
PREDICTED_PER_REAL, PREDICTED_PER_REAL_IF_ASSUMING = 4.0, 0.7
"""Lightening stops where the rare class is predicted this many times as often as it occurs."""
_RARE = 0.1
"""Real labels are lightened only if they are negatives, and positives weigh under this share."""
_RATE, _MOST_LIGHTENING = 0.01, 5.0
_MEMORY = 1 - 1e-6

BALANCE = record(
    examples=np.zeros(2),  # discounted, for the assumed or negative class and for all others
    weights=np.zeros(2),
    assuming=False,
    lightening=0.0,  # the logarithm of the factor
)


@compiled
def lightness(state: Any, side: int, predicted: int, weight: float, assumed: bool) -> float:
    """Count a label, and return what its step is multiplied by.

    `side` and `predicted` index BALANCE's pairs. `predicted` is -1 if it has been counted before.
    """
    examples, weights = state.examples, state.weights
    if not (assumed or examples[0] or examples[1]):
        state.lightening = _MOST_LIGHTENING  # Begin as if there were no weights.
    for each in range(2):
        examples[each] = _MEMORY * examples[each] + (each == side)
        weights[each] = _MEMORY * weights[each] + (each == side) * weight
    rare = int(weights[1] <= weights[0])
    rare_weight = weights[rare] / examples[rare] if weights[rare] else weight
    state.assuming |= assumed
    wanted = PREDICTED_PER_REAL_IF_ASSUMING if state.assuming else PREDICTED_PER_REAL
    shortfall = wanted * (side == rare) - (predicted == rare)
    state.lightening += _RATE * shortfall * weight / rare_weight
    state.lightening = min(max(state.lightening, 0.0), _MOST_LIGHTENING)
    if side == rare or not (assumed or (side == 0 and weights[1] < _RARE * weights[0])):
        return 1.0
    if assumed:
        lightest = max(weights[rare], rare_weight) / weights[side]
        heaviest = min(MOST_ASSUMED_PER_OTHER * lightest, 1.0)
    else:
        lightest, heaviest = rare_weight * examples[side] / weights[side], 1.0
    return float(min(max(heaviest * math.exp(-state.lightening), lightest), 1.0))
