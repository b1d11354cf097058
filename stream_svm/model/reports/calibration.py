"""From a score to a probability, learned online from test-then-train scores.

This is Platt scaling with two kinks: the log-odds are piecewise linear in the score, with one
slope inside the margin and one on each side of it, where the hinge loss stops shaping scores.
The slopes stay positive, so a higher score never means a lower probability. The four numbers
take AdaGrad steps on the log loss, with old gradients forgotten so that they follow drift.

A multiclass model calibrates the winner's lead over the runner-up, against whether it was right.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.jit import compiled

_RATE = 0.2
_MEMORY = 0.9999
_FLATTEST = 0.01
_REACH = 10.0
"""Further than this beyond the margin, the curve is flat."""


@compiled
def _pieces(score: float) -> tuple[float, float, float, float]:
    inside = min(max(score, -1.0), 1.0)
    return 1.0, max(min(score + 1, 0.0), -_REACH), inside, min(max(score - 1, 0.0), _REACH)


@compiled
def probability(core: Any, score: float) -> float:
    log_odds = 0.0
    for i, piece in enumerate(_pieces(score)):
        log_odds += core.curve[i] * piece
    return 1 / (1 + math.exp(-log_odds))


def lowest_score(core: Any, probability: float) -> float:
    """The score at which the probability is reached. It is infinite if all do, or none."""
    intercept, below, inside, above = core["curve"]
    rises = np.array([-inside - _REACH * below, -inside, inside, inside + _REACH * above])
    with np.errstate(divide="ignore"):
        wanted = np.log(probability) - np.log1p(-probability) - intercept
    return float(np.interp(wanted, rises, [-1 - _REACH, -1, 1, 1 + _REACH], -math.inf, math.inf))


@compiled
def calibrate(core: Any, score: float, surprise: float) -> None:
    """`surprise` is the outcome, 0 or 1, less the probability that `score` now stands for."""
    for i, piece in enumerate(_pieces(score)):
        gradient = surprise * piece
        core.curve_squared_gradients[i] = (
            _MEMORY * core.curve_squared_gradients[i] + gradient * gradient
        )
        moved = core.curve[i] + _RATE * gradient / math.sqrt(1 + core.curve_squared_gradients[i])
        core.curve[i] = max(moved, _FLATTEST) if i else moved
