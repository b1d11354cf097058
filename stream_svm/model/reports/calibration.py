"""From a score to a probability, learned online from test-then-train scores.

This is Platt scaling with two kinks: the log-odds are piecewise linear in the score, with one
slope inside the margin and one on each side of it, where the hinge loss stops shaping scores.
The slopes stay positive, so a higher score never means a lower probability. The four numbers
take AdaGrad steps on the log loss, with old gradients forgotten so that they follow drift.

A multiclass model calibrates the winner's lead over the runner-up, against whether it was right.
"""

import math
from typing import Any

from stream_svm.compiled.jit import compiled

_RATE = 0.2
_MEMORY = 0.9999
_FLATTEST = 0.01


@compiled
def _pieces(score: float) -> tuple[float, float, float, float]:
    inside = min(max(score, -1.0), 1.0)
    return 1.0, max(min(score + 1, 0.0), -10.0), inside, min(max(score - 1, 0.0), 10.0)


@compiled
def probability(core: Any, score: float) -> float:
    log_odds = 0.0
    for i, piece in enumerate(_pieces(score)):
        log_odds += core.curve[i] * piece
    return 1 / (1 + math.exp(-log_odds))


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
