"""The self-tuning learner: eight hinge learners side by side, each with its own schedule.

No one step size suits every stream, so all eight learn every example, and mixture.py serves a
weighted mean of them, which is again one w and one b. Where a learner's margin is below 1, it
takes a subgradient step on the hinge loss:

    w_j ← w_j + η·y·x_j·(FIXED / mean‖x‖² + ADAPTIVE / √(1 + G_j)),    b ← b + η·y·BIAS

DETAILED stands in for FIXED on knots, magnitudes and word pairs (see encoding/terms.py).
G_j is AdaGrad's sum of x_j², counted by the share of learners that stepped. η is the example's
weight times 1/(1 + DECAY·t), and with DECAY the weights also shrink as in Pegasos, with
λ = DECAY·mean‖x‖²/FIXED. The bias never shrinks. A step is cut short where it would move the
margin by more than STRIDE times the hinge loss, so that bold learners and heavy examples are safe.

Each learner is two lanes: its LATEST weights, and their MEAN over time, in which step t counts
about t² times. As in pegasos.py, both come from two sums that only an example's own features
change: v, the steps, and u, each step times t³.
"""

import math

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import (
    Vector,
    above,
    equal,
    load,
    maximum,
    minimum,
    repeat,
    store,
    total,
)
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.learners.mixture import judge
from stream_svm.model.learners.weighting import tempering
from stream_svm.model.losses import is_known
from stream_svm.model.storage.state import BIAS_ROW, LATEST, MEAN, State, U, V
from stream_svm.model.work import Work

RAW_TERMS = False
AXES = {"weights": 2}
SCHEDULES = np.array(
    [
        # FIXED, DETAILED, ADAPTIVE, BIAS, DECAY
        (1.0, 1.0, 0.0, 0.003, 1e-4),  # Pegasos.
        (3.0, 0.1, 0.0, 0.1, 0.0),  # Constant steps never freeze. They follow a sudden change,
        (1.0, 1.0, 0.03, 0.3, 0.0),  # fast drift,
        (3.0, 3.0, 0.0, 10.0, 0.0),  # runs of one label,
        (0.03, 0.03, 0.02, 0.001, 0.0),  # and slow drift.
        (0.0, 0.0, 0.1, 0.001, 0.0),  # AdaGrad's steps stay large for rare features, such as words.
        (0.0, 0.0, 0.3, 0.003, 0.0),
        (0.0, 0.0, 1.0, 0.1, 0.0),
    ]
)
FIXED, DETAILED, ADAPTIVE, BIAS, DECAY = (column.copy() for column in SCHEDULES.T)
STRIDE = 1.5
_SQUARE_MEMORY = 1000.0


@compiled
def step(state: State, work: Work, size: int, label: int, weight: float) -> None:
    """Judge the lanes' votes on the example that `score` has just seen, and step every learner."""
    judge(state.core[0], work.votes, label, weight)
    weight *= tempering(state)
    t = state.core[0].clock
    margin, rival = _margin_and_rival(state, work, label)
    hinge = maximum(0.0, 1.0 - margin)
    stepping = total(above(hinge, 0.0)) / len(SCHEDULES)
    square, detailed_square, adapted_square = _measure(state, work, size, stepping)
    if not stepping:
        return
    shrink = 1.0 / (1.0 + load(DECAY) * (t + 1))
    unit = 1 / state.core[0].mean_square
    fixed, detailed, adaptive = load(FIXED) * unit, load(DETAILED) * unit, load(ADAPTIVE)
    reach = fixed * square + detailed * detailed_square + adaptive * adapted_square + load(BIAS)
    reach = reach * shrink * (2.0 - equal(rival, NO_CLASS))  # what a full step adds to the margin
    length = minimum(weight, STRIDE * hinge / reach)
    store(state.pace, load(state.pace) + minimum(weight * reach, 1.0))
    state.hits[BIAS_ROW] += 1
    for output in range(state.weights.shape[1]):
        if state.settings[0].multiclass:
            push = length * (equal(label, output) - equal(rival, output))
        else:
            push = length * (2 * label - 1)
        if not total(push * push):
            continue
        for i in range(size):
            term = work.terms[i]
            rate = (detailed if term.is_detail else fixed) + adaptive * term.rate
            _add(state, term.row, output, push * rate * term.value, t * t * t)
        _add(state, BIAS_ROW, output, push * shrink * load(BIAS), _mass(load(DECAY), t))


@compiled
def _add(state: State, row: int, output: int, change: Vector, age: Vector) -> None:
    sums = state.weights[row, np.uint64(output)]
    store(sums[V], load(sums[V]) + change)
    store(sums[U], load(sums[U]) + change * age)
    state.stepped[row] = True


@compiled
def _mass(decay: Vector, t: float) -> Vector:
    """The total weight of the first t steps in the mean: the integral of 3t²(1 + decay·t)."""
    return t * t * t * (1.0 + decay * (0.75 * t))


@compiled
def _measure(state: State, work: Work, size: int, stepping: float) -> tuple[float, float, float]:
    """Update G and mean‖x‖², and set AdaGrad's rates.

    Return Σx² over the terms that are not details, over those that are, and over all by rate.
    """
    square = detailed = adapted = 0.0
    for i in range(size):
        term = work.terms[i]
        squared = term.value * term.value
        square += 0.0 if term.is_detail else squared
        detailed += squared if term.is_detail else 0.0
        if stepping:
            squared_gradients = np.float32(state.squared_gradients[term.row] + stepping * squared)
            state.squared_gradients[term.row] = squared_gradients
            state.hits[term.row] += np.float32(1)
            term.rate = np.float32(1) / np.sqrt(np.float32(1) + squared_gradients)
            adapted += squared * term.rate
    core = state.core[0]
    share = 1 / min(core.clock + 1, _SQUARE_MEMORY)
    core.mean_square += share * (1 + square + detailed - core.mean_square)
    return square, detailed, adapted


@compiled
def _leader(state: State, work: Work, half: int, but: int) -> tuple[Vector, Vector]:
    """Each lane's best class other than `but`, and its score, which is 0 if there is none."""
    leader, best = repeat(NO_CLASS), repeat(-math.inf)
    for candidate in range(state.weights.shape[1]):
        if candidate != but and is_known(state, candidate):
            scores = load(work.lane_scores[candidate, half])
            leader = leader + above(scores, best) * (candidate - leader)
            best = maximum(scores, best)
    return leader, (best if total(leader) >= 0 else repeat(0.0))


@compiled
def _margin_and_rival(state: State, work: Work, label: int) -> tuple[Vector, Vector]:
    """Each learner's margin, and the class that it has to beat."""
    if not state.settings[0].multiclass:
        return load(work.lane_scores[0, LATEST]) * (2 * label - 1), repeat(NO_CLASS)
    rival, best = _leader(state, work, LATEST, label)
    return load(work.lane_scores[label, LATEST]) - best, rival


@compiled
def score(state: State, work: Work, size: int) -> None:
    """Fill in each lane's scores and vote, and the mixture's scores."""
    core = state.core[0]
    t = max(core.clock, 1.0)
    for output in range(state.weights.shape[1]):
        v = u = repeat(0.0)
        for i in range(size):
            term = work.terms[i]
            sums = state.weights[term.row, np.uint64(output)]
            v, u = v + load(sums[V]) * term.value, u + load(sums[U]) * term.value
        bias = state.weights[BIAS_ROW, output]
        latest = v / (1.0 + load(DECAY) * t) + load(bias[V])
        mean = (t * t * t * v - u - load(bias[U])) / _mass(load(DECAY), t) + load(bias[V])
        store(work.lane_scores[output, LATEST], latest)
        store(work.lane_scores[output, MEAN], mean)
        mixed = load(core.mixture[LATEST]) * latest + load(core.mixture[MEAN]) * mean
        work.scores[output] = total(mixed)
    for half in range(2):
        if state.settings[0].multiclass:
            store(work.votes[half], _leader(state, work, half, NO_CLASS)[0])
        else:
            store(work.votes[half], above(load(work.lane_scores[0, half]), 0.0))


def table(state: State) -> Records:
    return state.weights


def ages(state: State, t: float) -> Floats:
    return np.array([np.full(len(DECAY), t**3), _mass.py_func(DECAY, t)])  # type: ignore[attr-defined]


def served(state: State, rows: Ints) -> Floats:
    t = max(state.core["clock"][0], 1.0)
    latest, mean = state.core["mixture"][0]
    age, mass = ages(state, t)
    blend = np.array([latest / (1 + DECAY * t) + mean * age / mass, -mean / mass])
    weights: Floats = np.einsum("rohl,hl->ro", state.weights.take(rows, axis=0), blend)
    blend[V] = latest + mean
    weights[rows == BIAS_ROW] = np.einsum("ohl,hl->o", state.weights[BIAS_ROW], blend)
    return weights


def regularisation(state: State) -> float:
    """The learners' own λ, weighted as in the mixture."""
    shares = state.core["mixture"][0].sum(axis=0)
    decaying = DECAY > 0
    return float((shares * DECAY)[decaying] @ (state.core["mean_square"][0] / FIXED[decaying]))
