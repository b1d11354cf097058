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
from stream_svm.model.storage.cells import NO_CELL, Cells, bias_cell, cells_of, find_cells
from stream_svm.model.storage.state import BIAS_ROW, TABLED_ROWS, State, U, V
from stream_svm.model.work import Work

RAW_TERMS = True
ARRAY = "sums"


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
    if state.settings[0].multiclass:
        _move_classes(state, work, size, up, down, length)
    else:
        for i in range(size):
            term = work.terms[i]
            _add(state, term.row, term.row, (2 * label - 1) * length * term.value, before)
    for output, y in ((up, length), (down, -length)):
        if output != NO_CLASS:
            _add(state, BIAS_ROW, bias_cell(state, output), eta * y, _mass(lam, before))


@compiled
def needs_step(state: State, work: Work, label: int) -> bool:
    return margin_and_rival(state, work.latest_scores, label)[0] < 1


@compiled
def _move_classes(state: State, work: Work, size: int, up: int, down: int, length: float) -> None:
    count = 1 if down == NO_CLASS else 2
    work.pushed[0], work.pushed[count - 1] = down, up
    for i in range(size):
        term = work.terms[i]
        find_cells(state, term.row, work.pushed, count, work.found)
        for j in range(count):
            output = work.pushed[j]
            if work.found[output] != NO_CELL:
                change = (length if output == up else -length) * term.value
                _add(state, term.row, work.found[output], change, state.core[0].clock)


@compiled
def _add(state: State, row: int, cell: int, change: float, elapsed: float) -> None:
    state.sums[cell, V] += change
    state.sums[cell, U] += change * elapsed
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
    sums = work.plain_sums
    _sum_terms(state, work, size, sums)
    for output in range(state.settings[0].outputs):
        v, u, bias = sums[output, V], sums[output, U], state.sums[bias_cell(state, output)]
        work.latest_scores[output] = v / (lam * t + 1) + bias[V]
        work.scores[output] = (t * v - u) / mass + bias[V] - bias[U] / mass


@compiled
def _sum_terms(state: State, work: Work, size: int, sums: Floats) -> None:
    """Fill `sums[output]` with v·x and u·x."""
    multiclass = state.settings[0].multiclass
    chained = multiclass and state.core[0].rows > TABLED_ROWS
    for output in range(state.settings[0].outputs):
        v = u = 0.0
        for i in range(0 if chained else size):
            term = work.terms[i]
            cell = state.cell_table[term.row, np.uint64(output)] if multiclass else term.row
            v += term.value * state.sums[cell, V]
            u += term.value * state.sums[cell, U]
        sums[output, V], sums[output, U] = v, u
    for i in range(size if chained else 0):  # The same sums, in the same order.
        row, value = work.terms[i].row, work.terms[i].value
        for output in range(state.settings[0].outputs if row < TABLED_ROWS else 0):
            cell = state.cell_table[row, np.uint64(output)]
            _add_product(sums[np.uint64(output)], state.sums[cell], value)
        cell = np.uint32(NO_CELL if row < TABLED_ROWS else state.chains[row, 0])
        while cell != NO_CELL:
            link = state.links[cell, 0]
            _add_product(sums[link.output], state.sums[cell], value)
            cell = np.uint32(link.next)


@compiled
def _add_product(totals: Floats, sums: Floats, value: float) -> None:
    totals[V], totals[U] = totals[V] + value * sums[V], totals[U] + value * sums[U]


def table(state: State) -> Records:
    return state.sums[..., None]


def regularisation(state: State) -> float:
    return float(state.settings["lam"][0])


def ages(state: State, t: float) -> Floats:
    return np.array([[t], [_mass.py_func(state.settings["lam"][0], t)]])  # type: ignore[attr-defined]


def cell_weights(state: State, cells: Cells) -> Floats:
    t, mass = ages(state, max(state.core["clock"][0], 1.0)).ravel()
    v, u = state.sums.take(cells.numbers, axis=0).T
    weights: Floats = (np.where(cells.of_bias, mass, t) * v - u) / mass
    return weights


def served(state: State, rows: Ints) -> Floats:
    cells = cells_of(state, rows)
    return cells.spread(state, cell_weights(state, cells))
