"""The self-tuning learner: eight hinge learners side by side, each with its own schedule.

No one step size suits every stream, so all eight learn every example, and mixture.py serves a
weighted mean of them, which is again one w and one b. Where a learner's margin is below 1, it
takes a subgradient step on the hinge loss:

    w_j ← w_j + η·y·x_j·(FIXED / mean‖x‖² + ADAPTIVE / √(1 + G_j)),    b ← b + η·y·BIAS

DETAILED stands in for FIXED on knots, magnitudes and word pairs (see encoding/terms.py).
Grids have rates of their own, which are zero for two learners: where grids only add noise, those
two learn as they would without them.
G_j is AdaGrad's sum of x_j², counted by the share of learners that stepped. η is the example's
weight times 1/(1 + DECAY·t), and with DECAY the weights also shrink as in Pegasos, with
λ = DECAY·mean‖x‖²/FIXED. The bias never shrinks. A step is cut short where it would move the
margin by more than STRIDE times the hinge loss, so that bold learners and heavy examples are safe.

Each learner is two lanes: its LATEST weights, and their MEAN over time, in which step t counts
about t² times. As in pegasos.py, both come from two sums that only an example's own features
change: v, the steps, and u, each step times t³.
"""

import math
from typing import Any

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
from stream_svm.model.encoding import grids
from stream_svm.model.encoding.kinds import DETAIL, GRIDDED, PLAIN
from stream_svm.model.learners.mixture import judge
from stream_svm.model.learners.weighting import tempering
from stream_svm.model.losses import is_known
from stream_svm.model.storage.cells import (
    NO_CELL,
    Cells,
    bias_cell,
    cells_of,
    find_cells,
    open_cell,
    spare_bytes,
)
from stream_svm.model.storage.room import CELL_BYTES
from stream_svm.model.storage.state import BIAS_ROW, LATEST, MEAN, TABLED_ROWS, State, U, V
from stream_svm.model.work import GRIDS, Work

RAW_TERMS = False
ARRAY = "weights"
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
GRID_FIXED = np.array([1.0, 0, 1, 0, 0, 0, 0, 0]) / (GRIDS * grids.SIZE**2)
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
    square, detailed_square, grid_square, adapted = _measure(state, work, size, stepping)
    if not stepping:
        return
    shrink = 1.0 / (1.0 + load(DECAY) * (t + 1))
    unit = 1 / state.core[0].mean_square
    fixed, detailed = load(FIXED) * unit, load(DETAILED) * unit
    store(work.rates[PLAIN], fixed)
    store(work.rates[DETAIL], detailed)
    store(work.rates[GRIDDED], load(GRID_FIXED))
    reach = fixed * square + detailed * detailed_square + load(ADAPTIVE) * adapted + load(BIAS)
    reach = reach + load(GRID_FIXED) * grid_square
    reach = reach * shrink * (2.0 - equal(rival, NO_CLASS))  # what a full step adds to the margin
    length = minimum(weight, STRIDE * hinge / reach)
    store(state.pace, load(state.pace) + minimum(weight * reach, 1.0))
    state.hits[BIAS_ROW] += 1
    if state.settings[0].multiclass:
        _move_classes(state, work, size, label, rival, length, shrink)
    elif total(length * length):
        push = length * (2 * label - 1)
        for i in range(size):
            term = work.terms[i]
            _add(state, term.row, push * _rate(work, term) * term.value, t * t * t)
            state.stepped[term.row] = True
        _move_bias(state, 0, push * shrink)


@compiled
def needs_step(state: State, work: Work, label: int) -> bool:
    """Some slow learner nearly always does, so this asks whether most do."""
    return bool(total(above(1.0, _margin_and_rival(state, work, label)[0])) > len(SCHEDULES) / 2)


@compiled
def _move_classes(
    state: State, work: Work, size: int, label: int, rival: Vector, length: Vector, shrink: Vector
) -> None:
    """Raise the label, and lower each learner's rival."""
    t, outputs, count = state.core[0].clock, state.settings[0].outputs, 0
    for i in range(label + 1, label + 1 + outputs):  # The label comes last.
        output = i if i < outputs else i - outputs
        push = length * (equal(label, output) - equal(rival, output))
        if total(push * push):
            store(work.pushes[output], push)
            work.pushed[count], count = output, count + 1
            _move_bias(state, output, push * shrink)
    if state.core[0].rows <= TABLED_ROWS and spare_bytes(state) >= size * count * CELL_BYTES:
        for j in range(count):  # The same as below, and faster, where no cell can be refused.
            _move_tabled(state, work, size, work.pushed[j])
        return
    for i in range(size if count else 0):
        term = work.terms[i]
        find_cells(state, term.row, work.pushed, count, work.found)
        state.stepped[term.row] = True
        rate, value = _rate(work, term), term.value
        for j in range(count):
            at = np.uint64(work.pushed[j])
            if work.found[at] != NO_CELL:
                _add(state, work.found[at], load(work.pushes[at]) * rate * value, t * t * t)


@compiled
def _move_tabled(state: State, work: Work, size: int, output: int) -> None:
    t, push = state.core[0].clock, load(work.pushes[output])
    for i in range(size):
        term = work.terms[i]
        cell = state.cell_table[term.row, np.uint64(output)] or open_cell(state, term.row, output)
        _add(state, cell, push * _rate(work, term) * term.value, t * t * t)
        state.stepped[term.row] = True


@compiled
def _rate(work: Work, term: Any) -> Vector:
    return load(work.rates[term.group]) + load(ADAPTIVE) * term.rate


@compiled
def _move_bias(state: State, output: int, push: Vector) -> None:
    mass = _mass(load(DECAY), state.core[0].clock)
    _add(state, bias_cell(state, output), push * load(BIAS), mass)
    state.stepped[BIAS_ROW] = True


@compiled
def _add(state: State, cell: int, change: Vector, age: Vector) -> None:
    sums = state.weights[np.uint64(cell)]
    store(sums[V], load(sums[V]) + change)
    store(sums[U], load(sums[U]) + change * age)


@compiled
def _mass(decay: Vector, t: float) -> Vector:
    """The total weight of the first t steps in the mean: the integral of 3t²(1 + decay·t)."""
    return t * t * t * (1.0 + decay * (0.75 * t))


@compiled
def _measure(
    state: State, work: Work, size: int, stepping: float
) -> tuple[float, float, float, float]:
    """Update G and mean‖x‖², which leaves grids out, and set AdaGrad's rates.

    Return Σx² over the plain terms, over the details, over the grids, and over all by rate.
    """
    square = detailed = gridded = adapted = 0.0
    for i in range(size):
        term = work.terms[i]
        squared = term.value * term.value
        if term.group == GRIDDED:
            gridded += squared
        else:
            square += 0.0 if term.group == DETAIL else squared
            detailed += squared if term.group == DETAIL else 0.0
        if stepping:
            squared_gradients = np.float32(state.squared_gradients[term.row] + stepping * squared)
            state.squared_gradients[term.row], state.stepped[term.row] = squared_gradients, True
            state.hits[term.row] += np.float32(1)
            term.rate = np.float32(1) / np.sqrt(np.float32(1) + squared_gradients)
            adapted += squared * term.rate
    core = state.core[0]
    share = 1 / min(core.clock + 1, _SQUARE_MEMORY)
    core.mean_square += share * (1 + square + detailed - core.mean_square)
    return square, detailed, gridded, adapted


@compiled
def _leader(state: State, work: Work, half: int, but: int) -> tuple[Vector, Vector]:
    """Each lane's best class other than `but`, and its score, which is 0 if there is none."""
    leader, best = repeat(NO_CLASS), repeat(-math.inf)
    for candidate in range(state.settings[0].outputs):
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
    _sum_terms(state, work, size)
    for output in range(state.settings[0].outputs):
        v, u = load(work.lane_scores[output, V]), load(work.lane_scores[output, U])
        bias = state.weights[bias_cell(state, output)]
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


@compiled
def _sum_terms(state: State, work: Work, size: int) -> None:
    """Fill `work.lane_scores[output]` with v·x and u·x."""
    multiclass = state.settings[0].multiclass
    chained = multiclass and state.core[0].rows > TABLED_ROWS
    for output in range(state.settings[0].outputs):
        v = u = repeat(0.0)
        for i in range(0 if chained else size):
            term = work.terms[i]
            cell = state.cell_table[term.row, np.uint64(output)] if multiclass else term.row
            sums = state.weights[cell]
            v, u = v + load(sums[V]) * term.value, u + load(sums[U]) * term.value
        store(work.lane_scores[output, V], v)
        store(work.lane_scores[output, U], u)
    for i in range(size if chained else 0):  # The same sums, in the same order.
        row, value = work.terms[i].row, work.terms[i].value
        for output in range(state.settings[0].outputs if row < TABLED_ROWS else 0):
            cell = state.cell_table[row, np.uint64(output)]
            _add_product(work.lane_scores[np.uint64(output)], state.weights[cell], value)
        cell = np.uint32(NO_CELL if row < TABLED_ROWS else state.chains[row, 0])
        while cell != NO_CELL:
            link = state.links[cell, 0]
            _add_product(work.lane_scores[link.output], state.weights[cell], value)
            cell = np.uint32(link.next)


@compiled
def _add_product(scores: Floats, sums: Floats, value: float) -> None:
    store(scores[V], load(scores[V]) + load(sums[V]) * value)
    store(scores[U], load(scores[U]) + load(sums[U]) * value)


def table(state: State) -> Records:
    return state.weights


def ages(state: State, t: float) -> Floats:
    return np.array([np.full(len(DECAY), t**3), _mass.py_func(DECAY, t)])  # type: ignore[attr-defined]


def cell_weights(state: State, cells: Cells) -> Floats:
    t = max(state.core["clock"][0], 1.0)
    latest, mean = state.core["mixture"][0]
    age, mass = ages(state, t)
    blend = np.array([latest / (1 + DECAY * t) + mean * age / mass, -mean / mass])
    sums, of_bias = state.weights.take(cells.numbers, axis=0), cells.of_bias
    weights: Floats = np.einsum("chl,hl->c", sums, blend)
    blend[V] = latest + mean
    weights[of_bias] = np.einsum("chl,hl->c", sums[of_bias], blend)
    return weights


def served(state: State, rows: Ints) -> Floats:
    cells = cells_of(state, rows)
    return cells.spread(state, cell_weights(state, cells))


def regularisation(state: State) -> float:
    """The learners' own λ, weighted as in the mixture."""
    shares = state.core["mixture"][0].sum(axis=0)
    decaying = DECAY > 0
    return float((shares * DECAY)[decaying] @ (state.core["mean_square"][0] / FIXED[decaying]))
