"""Plain Pegasos (`--lambda`): minimise (λ/2)‖w‖² + mean hinge loss, with b unregularised.

Step t has size η = 1/(λ(t + t₀)), with t₀ = 1/λ so that the first is about 1:

    w ← (1 - ηλ)w,  and if the margin is below 1,  w ← w + ηyx  and  b ← b + ηy.

The shrinking telescopes to w = η·v, where v is the sum of the steps' yx. So only v is stored,
and a step costs the example's non-zeros. A step is shortened so that it moves the margin neither
past 1 nor by more than 1, and is then multiplied by the example's weight. That keeps the early
steps and wild values from throwing w or the free bias far, and it stops mattering as η falls.

What is served and saved is the average of the iterates, with iterate t weighted by 1/η. That is
(t·v - u) / Σ(1/η), where u sums each change of v times the number of steps before it.
"""

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import store
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.losses import hinge_loss, margin_and_rival
from stream_svm.model.storage.state import BIAS_ROW, State, U, V
from stream_svm.model.work import Work

RAW_TERMS = True
AXES = {"sums": 2}


@compiled
def step(state: State, work: Work, size: int, label: int, weight: float) -> None:
    """One Pegasos step, on the example that `score` has just seen."""
    lam, before = state.settings[0].lam, state.core[0].clock
    eta = 1 / (lam * (before + 1) + 1)
    margin, up, down = margin_and_rival(state, work.latest_scores, label)
    if hinge_loss(margin) == 0:
        return
    square = 1.0
    for i in range(size):
        square += work.terms[i].value ** 2
    length = weight * min(1.0, min(hinge_loss(margin), 1.0) / (eta * square))
    state.pace[0] += min(length * eta * square, 1.0)
    for output, y in ((up, length), (down, -length)):
        if output == NO_CLASS:
            continue
        for i in range(size):
            _add(state, work.terms[i].row, output, y * work.terms[i].value, before)
        _add(state, BIAS_ROW, output, eta * y, _mass(lam, before))


@compiled
def _add(state: State, row: int, output: int, change: float, elapsed: float) -> None:
    state.sums[row, output, V] += change
    state.sums[row, output, U] += change * elapsed
    state.stepped[row] = True
    state.hits[row] += 1


@compiled
def _mass(lam: float, t: float) -> float:
    """Σ(1/η) over the first t steps."""
    return t * (1 + lam * (t + 1) / 2)


@compiled
def score(state: State, work: Work, size: int) -> None:
    """Score with the averaged weights, which are served, and the latest, which take the step."""
    lam, t = state.settings[0].lam, state.core[0].clock
    mass = max(_mass(lam, t), 1.0)
    for half in range(2):  # It has no lanes, and its memos should not hold another model's votes.
        store(work.votes[half], 0.0)
    for output in range(state.sums.shape[1]):
        v = u = 0.0
        for i in range(size):
            term = work.terms[i]
            v += term.value * state.sums[term.row, output, V]
            u += term.value * state.sums[term.row, output, U]
        bias = state.sums[BIAS_ROW, output]
        work.latest_scores[output] = v / (lam * t + 1) + bias[V]
        work.scores[output] = (t * v - u) / mass + bias[V] - bias[U] / mass


def table(state: State) -> Records:
    return state.sums[..., None]


def regularisation(state: State) -> float:
    return float(state.settings["lam"][0])


def ages(state: State, t: float) -> Floats:
    return np.array([[t], [_mass.py_func(state.settings["lam"][0], t)]])  # type: ignore[attr-defined]


def served(state: State, rows: Ints) -> Floats:
    t, mass = ages(state, max(state.core["clock"][0], 1.0)).ravel()
    v, u = state.sums[rows, :, V], state.sums[rows, :, U]
    weights: Floats = (np.where(rows == BIAS_ROW, mass, t)[:, None] * v - u) / mass
    return weights
