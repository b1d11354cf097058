"""Which lanes to believe: those that have lately made the fewest mistakes.

A lane's share of the served model falls off about as exp(-SHARPNESS × its mistakes), and a mistake
fades by FADING with each example. No lane falls more than FARTHEST mistakes behind the best, so
any can take over soon after a change.

A late label judges the votes that were cast at prediction time, so a lane that only wins by seeing
the previous label gets no credit for it.
"""

from typing import Any

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import Vector, equal, least, load, minimum, store, total

LEARNERS = 8
LANES = (2, LEARNERS)
LATEST, MEAN = range(2)
"""Each learner is two lanes: its latest weights, and their mean over time."""
SHARPNESS = 0.3
FADING = 0.0005
FARTHEST = 60.0
_HEAVIEST = 1000.0
_WEIGHT_MEMORY = 0.9999


@compiled
def judge_votes(state: Any, votes: Records, label: int, weight: float, assumed: bool) -> None:
    """Count this example's mistakes, and share the mixture out again.

    An example counts as weight × Σweight / Σweight², which is 1 if all weigh the same. Where a
    few heavy examples carry the loss, each counts about once, and the memory stretches to match.
    Assumed labels fade nothing, so the memory holds as many real labels however rare those are.
    """
    weight = min(max(weight, 1 / _HEAVIEST), _HEAVIEST)
    state.weight_sum = _WEIGHT_MEMORY * state.weight_sum + weight
    state.weight_squares = _WEIGHT_MEMORY * state.weight_squares + weight * weight
    count = weight * state.weight_sum / state.weight_squares
    kept = 1.0 if assumed else 1 - FADING * count
    latest = load(state.mistakes[LATEST]) * kept + (1.0 - equal(load(votes[LATEST]), label)) * count
    mean = load(state.mistakes[MEAN]) * kept + (1.0 - equal(load(votes[MEAN]), label)) * count
    fewest = least(minimum(latest, mean))
    latest, mean = minimum(latest - fewest, FARTHEST), minimum(mean - fewest, FARTHEST)
    store(state.mistakes, LATEST, latest)
    store(state.mistakes, MEAN, mean)
    latest, mean = _belief(latest), _belief(mean)
    scale = 1 / total(latest + mean)
    store(state.mixture, LATEST, latest * scale)
    store(state.mixture, MEAN, mean * scale)


@compiled
def unjudge_votes(state: Any, votes: Records, label: int, weight: float) -> None:
    """Forgive the mistakes that were counted against a label which has proved wrong."""
    count = min(max(weight, 1 / _HEAVIEST), _HEAVIEST) * state.weight_sum / state.weight_squares
    for half in range(2):
        wrong = 1.0 - equal(load(votes[half]), label)
        store(state.mistakes, half, load(state.mistakes[half]) - wrong * count)


@compiled
def _belief(excess: Vector) -> Vector:
    """(1 + x/8)⁻⁸, which is close to exp(-x) and needs only arithmetic."""
    root = 1.0 / (1.0 + excess * (SHARPNESS / 8))
    root = root * root
    root = root * root
    return root * root
