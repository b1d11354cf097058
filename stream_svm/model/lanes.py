"""The self-tuning learner."""

import math

import numpy as np

from stream_svm.model.batches import NO_CLASS, Floats, Ints
from stream_svm.model.compiled import compiled
from stream_svm.model.features.terms import KINDS
from stream_svm.model.losses import best_class, contest, hinge_loss
from stream_svm.model.state import BIAS_ROW, LANES, LEARNERS, State
from stream_svm.model.work import Work

FIXED = np.outer(np.ones(KINDS), [0.3, 0.1, 1, 10, 0, 0, 0, 0])
ADAPTIVE = np.outer(np.ones(KINDS), [0, 0, 0, 0, 0.03, 0.1, 0.3, 1])
BIAS = np.array([0.02, 0.01, 0.1, 1, 0.003, 0.01, 0.01, 0.03])
DECAY = np.array([1e-4, 0, 0, 0, 0, 0, 0, 0])


@compiled
def score(state: State, work: Work, size: int) -> None:
    core = state.core[0]
    t = max(core.clock, 1.0)
    for output in range(state.weights.shape[1]):
        sums, bias = work.lane_scores[output], state.weights[BIAS_ROW, output]
        for lane in range(LANES):
            sums[lane] = 0.0
        for i in range(size):
            term = work.terms[i]
            for lane in range(LANES):
                sums[lane] += term.value * state.weights[term.row, output, lane]
        for latest in range(LEARNERS):
            mean = latest + LEARNERS
            mass = t * (1 + DECAY[latest] * (t + 1) / 2)
            sums[mean] = (t * sums[latest] - sums[mean] - bias[mean]) / mass + bias[latest]
            sums[latest] = sums[latest] / (1 + DECAY[latest] * t) + bias[latest]
        mixed = 0.0
        for lane in range(LANES):
            mixed += core.mixture[lane] * sums[lane]
        work.scores[output] = mixed
    for lane in range(LANES):
        if state.settings[0].multiclass:
            work.votes[lane] = best_class(state, work.lane_scores[:, lane], NO_CLASS)
        else:
            work.votes[lane] = work.lane_scores[0, lane] > 0


@compiled
def judge(state: State, work: Work, label: int, weight: float) -> None:
    core = state.core[0]
    fewest = math.inf
    for lane in range(LANES):
        core.mistakes[lane] = 0.999 * core.mistakes[lane] + weight * (work.votes[lane] != label)
        fewest = min(fewest, core.mistakes[lane])
    total = 0.0
    for lane in range(LANES):
        core.mixture[lane] = math.exp(0.3 * (fewest - core.mistakes[lane]))
        total += core.mixture[lane]
    for lane in range(LANES):
        core.mixture[lane] /= total


@compiled
def step(state: State, work: Work, size: int, label: int, weight: float) -> None:
    core = state.core[0]
    t = core.clock
    for learner in range(LEARNERS):
        work.reach[learner] = 0.0
    square = 1.0
    for i in range(size):
        square += work.terms[i].value ** 2
    core.mean_square += (square - core.mean_square) / min(t + 1, 1000.0)
    for learner in range(LEARNERS):
        margin, up, down = contest(state, work.lane_scores[:, learner], label)
        if margin >= 1:
            continue
        scale = 1 / (1 + DECAY[learner] * (t + 1))
        reach = BIAS[learner]
        for i in range(size):
            term = work.terms[i]
            if learner == 5:
                state.effort[term.row] += term.value**2
            term.rate = FIXED[term.kind, learner] / core.mean_square + ADAPTIVE[
                term.kind, learner
            ] / math.sqrt(1 + state.effort[term.row])
            reach += term.rate * term.value**2
        outputs = (up != NO_CLASS) + (down != NO_CLASS)
        length = min(weight, hinge_loss(margin) / (scale * reach * outputs))
        for output, y in ((up, length), (down, -length)):
            if output == NO_CLASS:
                continue
            for i in range(size):
                term = work.terms[i]
                state.weights[term.row, output, learner] += y * term.rate * term.value
                state.weights[term.row, output, learner + 8] += t * y * term.rate * term.value
                state.stepped[term.row] = True
            change = y * scale * BIAS[learner]
            state.weights[BIAS_ROW, output, learner] += change
            mass = t * (1 + DECAY[learner] * (t + 1) / 2)
            state.weights[BIAS_ROW, output, learner + 8] += mass * change
            state.stepped[BIAS_ROW] = True


def served(state: State, rows: Ints) -> Floats:
    """[row, output]: the mixture's weights, which `score` serves."""
    t = max(state.core["clock"][0], 1.0)
    latest, mean = np.split(state.core["mixture"][0], 2)
    mass = t * (1 + DECAY * (t + 1) / 2)
    blend = np.r_[latest / (1 + DECAY * t) + mean * t / mass, -mean / mass]
    weights: Floats = np.einsum("rol,l->ro", state.weights[rows], blend)
    weights[rows == BIAS_ROW] = state.weights[BIAS_ROW] @ np.r_[latest + mean, -mean / mass]
    return weights


def regularisation(state: State) -> float:
    return 0.0
