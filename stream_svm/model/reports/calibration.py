"""From a score to a probability, learned online from test-then-train scores.

This is Platt scaling with two kinks: the log-odds are piecewise linear in the score, with one
slope inside the margin and one on each side of it, where the hinge loss stops shaping scores.
The slopes stay positive, so a higher score never means a lower probability.

An extended Kalman filter tracks the four numbers: Newton steps on the log loss, long at first and
short once it is sure. It grows less sure with each surprise, and so follows drift. Where positives
are rare so are surprises, and the curve remembers as many positives as it would anywhere else.

A multiclass model calibrates the winner's lead over the runner-up, against whether it was right.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled
from stream_svm.model.storage.state import CURVE_VARIANCE

_Four = tuple[float, float, float, float]
_SIZE = 4
_DRIFT = 1.5e-4
"""The variance that each number gains for a unit of squared surprise."""
_FLATTEST = 0.01
_REACH = 10.0
"""Further than this beyond the margin, the curve is flat."""


@compiled
def _pieces(score: float) -> _Four:
    inside = min(max(score, -1.0), 1.0)
    return 1.0, max(min(score + 1, 0.0), -_REACH), inside, min(max(score - 1, 0.0), _REACH)


@compiled
def probability(core: Any, score: float) -> float:
    return 1 / (1 + math.exp(-_dot(core.curve, _pieces(score))))


def lowest_score(core: Any, probability: float) -> float:
    """The score at which the probability is reached. It is infinite if all do, or none."""
    intercept, below, inside, above = core["curve"]
    rises = np.array([-inside - _REACH * below, -inside, inside, inside + _REACH * above])
    with np.errstate(divide="ignore"):
        wanted = np.log(probability) - np.log1p(-probability) - intercept
    return float(np.interp(wanted, rises, [-1 - _REACH, -1, 1, 1 + _REACH], -math.inf, math.inf))


@compiled
def calibrate(core: Any, score: float, chance: float, happened: bool) -> None:
    """`chance` is the probability that `score` now stands for."""
    if core.curve_squared_gradients[0]:
        _resume_from_adagrad(core)
    pieces, covariance = _pieces(score), core.curve_covariance
    row = _times(covariance, pieces)
    surprise, information = happened - chance, chance * (1 - chance)
    gain = 1 / (1 + information * _dot(row, pieces))
    for i in range(_SIZE):
        core.curve[i] += row[i] * gain * surprise
        for j in range(_SIZE):
            covariance[i, j] -= row[i] * row[j] * (gain * information)
        if covariance[i, i] < CURVE_VARIANCE:
            covariance[i, i] += _DRIFT * surprise * surprise
    _keep_rising(core.curve, covariance)


@compiled
def _times(matrix: Floats, pieces: _Four) -> _Four:
    return (
        _dot(matrix[0], pieces),
        _dot(matrix[1], pieces),
        _dot(matrix[2], pieces),
        _dot(matrix[3], pieces),
    )


@compiled
def _dot(numbers: Any, pieces: _Four) -> float:
    total = 0.0
    for i, piece in enumerate(pieces):
        total += numbers[i] * piece
    return total


@compiled
def _keep_rising(curve: Floats, covariance: Floats) -> None:
    """Lift any slope that fell too low. The numbers that moved to make up for it move back too."""
    for slope in range(1, _SIZE):
        if curve[slope] < _FLATTEST:
            lift = (_FLATTEST - curve[slope]) / covariance[slope, slope]
            for i in range(_SIZE):
                curve[i] += lift * covariance[i, slope]
    for slope in range(1, _SIZE):
        curve[slope] = max(curve[slope], _FLATTEST)


@compiled
def _resume_from_adagrad(core: Any) -> None:
    """A format 1 model has squared gradients, which say how sure it is of each number."""
    for i in range(_SIZE):
        for j in range(_SIZE):
            core.curve_covariance[i, j] = 0.0
        core.curve_covariance[i, i] = 1 / (1 / CURVE_VARIANCE + core.curve_squared_gradients[i])
        core.curve_squared_gradients[i] = 0.0
