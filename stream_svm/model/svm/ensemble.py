"""The default learner: eight hinge learners side by side, each with its own schedule.

No one step size suits every stream, so all eight learn every example, and mixture.py serves a
weighted mean of them, which is again one w and one b. A `Vector` holds a number for each learner.
Where a learner's margin is below 1, it takes a subgradient step on the hinge loss:

    wⱼ ← wⱼ + η·y·xⱼ·(FIXED / mean‖x‖² + ADAPTIVE / √(1 + Gⱼ))
    b  ← b  + η·y·BIAS                                          η = weight / (1 + DECAY·t)

Each learner gives two *lanes*: its LATEST weights, and their MEAN over time, in which step t
counts about t² times. As in pegasos.py, w = v / (1 + DECAY·t), and u sums each step times t³.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import (
    Vector,
    above,
    constant,
    equal,
    load,
    maximum,
    minimum,
    store,
    total,
)
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table
from stream_svm.model.svm.class_counts import ClassCounts
from stream_svm.model.svm.mixture import LANES, LATEST, LEARNERS, MEAN, judge_votes, unjudge_votes
from stream_svm.model.svm.multiclass import MulticlassWeights
from stream_svm.model.svm.weights import (
    DETAIL,
    GRIDDED,
    PLAIN,
    BinaryWeights,
    Scratch,
    SparseVector,
    U,
    V,
    save_step,
)

SCHEDULES = np.array(
    [
        # FIXED, DETAILED, GRID, ADAPTIVE, BIAS, DECAY
        (1.0, 1.0, 1 / 24, 0.0, 0.003, 1e-4),  # Pegasos
        (3.0, 0.1, 0.0, 0.0, 0.1, 0.0),  # Sudden change
        (1.0, 1.0, 1 / 24, 0.03, 0.3, 0.0),  # Fast drift
        (3.0, 3.0, 0.0, 0.0, 10.0, 0.0),  # Runs of one label
        (0.03, 0.03, 0.0, 0.02, 0.001, 0.0),  # Slow drift
        (0.0, 0.0, 0.0, 0.1, 0.001, 0.0),  # AdaGrad, whose steps stay large for rare features
        (0.0, 0.0, 0.0, 0.3, 0.003, 0.0),
        (0.0, 0.0, 0.0, 1.0, 0.1, 0.0),
    ]
)
"""DETAILED replaces FIXED on knots, magnitudes, word pairs and tenants' words. GRID replaces
FIXED / mean‖x‖² on the terms of `--interactions`."""
FIXED, DETAILED, GRID, ADAPTIVE, BIAS, DECAY = map(constant, SCHEDULES.T)
REHEARSING = constant([1, 0, 0, 0, 0, 0, 1, 1])
"""The learners that step on kept examples too. Where labels are noisy or drift, the others lead."""
STRIDE = 1.5
"""A step is cut short where it would raise the margin by more than this times the hinge loss."""
_SQUARE_MEMORY = 1000.0

ENSEMBLE = record(
    mean_square=0.0,  # the recent mean of ‖x‖², without the grids
    weight_sum=0.0,  # discounted sums of the examples' weights and of their squares
    weight_squares=0.0,
    mistakes=np.zeros(LANES),  # recent ones, beyond the best lane's
    mixture=np.full(LANES, 1 / (2 * LEARNERS)),
)


class Ensemble(NamedTuple):
    w: BinaryWeights | MulticlassWeights
    classes: ClassCounts
    squared_gradients: Table
    """[row]: AdaGrad's G, the sum of xⱼ², each counted by the share of learners that stepped."""
    state: Records

    @compiled
    def step(
        self, x: SparseVector, y: int, weight: float, t: float, saved: Any, scratch: Scratch
    ) -> tuple[int, Vector]:
        """Learn the example that `score` has just seen, after t others, and save the step.

        Return 1 if any learner stepped, and how far a full step would move each one's margin.
        """
        judge_votes(self.state[0], saved.votes, y, weight, saved.assumed)
        m, rival = self._margin_and_rival(y, scratch)
        loss = maximum(0.0, 1.0 - m)
        stepping = total(above(loss, 0.0)) / LEARNERS  # The share of learners with a margin < 1.
        squares, state = self._update_rates(x, stepping), self.state[0]
        share = 1 / min(t + 1, _SQUARE_MEMORY)
        state.mean_square += share * (1 + squares.plain + squares.detail - state.mean_square)
        save_step(saved, load(0.0), rival)
        if not stepping:
            return 0, load(0.0)
        length, full_gain = self._descend(x, y, rival, loss, weight, squares, t, scratch)
        save_step(saved, length, rival)
        return 1, full_gain

    @compiled
    def rehearse(
        self, x: SparseVector, y: int, weight: float, t: float, scratch: Scratch
    ) -> tuple[int, Vector]:
        """`step`, for an example that was learned before. It moves only the REHEARSING learners."""
        m, rival = self._margin_and_rival(y, scratch)
        loss = maximum(0.0, 1.0 - m) * REHEARSING
        stepping = total(above(loss, 0.0)) / LEARNERS
        if not stepping:
            return 0, load(0.0)
        squares = self._update_rates(x, stepping)
        return 1, self._descend(x, y, rival, loss, weight, squares, t, scratch)[1] * REHEARSING

    @compiled
    def _descend(
        self,
        x: SparseVector,
        y: int,
        rival: Vector,
        loss: Vector,
        weight: float,
        squares: "_Squares",
        t: float,
        scratch: Scratch,
    ) -> tuple[Vector, Vector]:
        """Take the hinge step. Return its length, and how far a full one would move the margin."""
        weight *= self.classes.tempering()
        decay = 1.0 / (1.0 + DECAY * (t + 1))
        rates = _rates(self.state[0].mean_square, scratch)
        # What a step of weight 1 adds to the margin. With a rival, it moves two scores.
        gain = rates.gain(squares) * decay * (2.0 - equal(rival, NO_CLASS))
        length = minimum(weight, STRIDE * loss / gain)  # η = length·decay
        self.w.add(x, y, rival, length, rates, t * t * t, scratch)  # wⱼ ← wⱼ + η·y·xⱼ·rateⱼ
        self.w.add_to_bias(y, rival, length * decay * BIAS, _mass(t))  # b ← b + η·y·BIAS
        return length, weight * gain

    @compiled
    def take_back(self, x: SparseVector, y: int, t: float, saved: Any, scratch: Scratch) -> None:
        """Subtract a saved step. It goes by today's x and rates, so a little of it may stay.

        The mean keeps it for the time that it stood, as it keeps the steps that made up for it.
        """
        unjudge_votes(self.state[0], saved.votes, y, np.float64(saved.step_weight))
        for term in x:
            term.rate = _adaptive_rate(self.squared_gradients.rows[term.row])
        length, rival = 0.0 - load(saved.lengths[0]), load(saved.rivals[0])
        rates = _rates(self.state[0].mean_square, scratch)
        self.w.add(x, y, rival, length, rates, t * t * t, scratch)
        self.w.add_to_bias(y, rival, length / (1.0 + DECAY * (saved.t + 1)) * BIAS, _mass(t))

    @compiled
    def score(
        self, x: SparseVector, t: float, scores: Floats, votes: Records, scratch: Scratch
    ) -> None:
        """Fill in the mixture's `scores` and each lane's vote, and leave the lanes' scores."""
        mixture, lanes, t = self.state[0].mixture, scratch.sums, max(t, 1.0)
        self.w.dot(x, lanes)
        for output in range(len(scores)):
            v, u, b = load(lanes[output, V]), load(lanes[output, U]), self.w.bias(output)
            latest = v / (1.0 + DECAY * t) + load(b[V])
            mean = (t * t * t * v - u - load(b[U])) / _mass(t) + load(b[V])
            store(lanes[output], LATEST, latest)
            store(lanes[output], MEAN, mean)
            scores[output] = total(load(mixture[LATEST]) * latest + load(mixture[MEAN]) * mean)
        for half in range(2):
            if self.classes.multiclass:
                store(votes, half, _leader(self.classes, lanes, half, NO_CLASS)[0])
            else:
                store(votes, half, above(load(lanes[0, half]), 0.0))

    @compiled
    def blend(self, t: float) -> tuple[Vector, Vector]:
        """What `score` multiplies each learner's v·x and u·x by."""
        mixture, t = self.state[0].mixture, max(t, 1.0)
        mean = load(mixture[MEAN]) / _mass(t)
        return load(mixture[LATEST]) / (1.0 + DECAY * t) + mean * (t * t * t), 0.0 - mean

    @compiled
    def is_inside_margin(self, y: int, scratch: Scratch) -> bool:
        """Whether most learners have a margin below 1. Some slow one nearly always has."""
        return bool(total(above(1.0, self._margin_and_rival(y, scratch)[0])) > LEARNERS / 2)

    @compiled
    def _margin_and_rival(self, y: int, scratch: Scratch) -> tuple[Vector, Vector]:
        """Each learner's margin, and the class that it has to beat."""
        if not self.classes.multiclass:
            return load(scratch.sums[0, LATEST]) * (2 * y - 1), load(NO_CLASS)
        rival, best = _leader(self.classes, scratch.sums, LATEST, y)
        return load(scratch.sums[y, LATEST]) - best, rival

    @compiled
    def _update_rates(self, x: SparseVector, stepping: float) -> "_Squares":
        """Update G, and set each term's 1 / √(1 + G)."""
        plain = detail = grid = adapted = 0.0
        for term in x:
            square = term.value * term.value
            plain += square if term.group == PLAIN else 0.0
            detail += square if term.group == DETAIL else 0.0
            grid += square if term.group == GRIDDED else 0.0
            if stepping:
                g = np.float32(self.squared_gradients.rows[term.row] + stepping * square)
                self.squared_gradients.put(term.row, g)
                term.rate = _adaptive_rate(g)
                adapted += square * term.rate
        return _Squares(plain, detail, grid, adapted)

    def ages(self, t: float) -> Floats:
        """[feature or bias, learner]: what a change of v after t steps is multiplied by in u."""
        return np.array([np.full(LEARNERS, t**3), _mass(t)])

    def served(self, cells: Records, of_bias: Flags, t: float) -> Floats:
        """The weight that `score` gives each of these cells."""
        t, (latest, mean) = max(t, 1.0), self.state["mixture"][0]
        age, mass = self.ages(t)
        blend = np.array([latest / (1 + DECAY * t) + mean * age / mass, -mean / mass])
        weights: Floats = np.einsum("chl,hl->c", cells, blend)
        blend[V] = latest + mean
        weights[of_bias] = np.einsum("chl,hl->c", cells[of_bias], blend)
        return weights

    def regularisation(self) -> float:
        """The learners' own λ, which is DECAY·mean‖x‖² / FIXED, weighted as in the mixture."""
        shares, decaying = self.state["mixture"][0].sum(axis=0), DECAY > 0
        return float((shares * DECAY)[decaying] @ (self.state["mean_square"][0] / FIXED[decaying]))


class _Squares(NamedTuple):
    """Σxⱼ² over each group of terms, and Σxⱼ² / √(1 + Gⱼ) over all."""

    plain: float
    detail: float
    grid: float
    adapted: float


class _Rates(NamedTuple):
    fixed: Floats
    """[group of terms, learner]."""

    @compiled
    def of(self, term: Any) -> Vector:
        return load(self.fixed[term.group]) + ADAPTIVE * term.rate

    @compiled
    def gain(self, squares: _Squares) -> Vector:
        """Σ rateⱼ·xⱼ², with the bias as one more term."""
        fixed = load(self.fixed[PLAIN]) * squares.plain + load(self.fixed[DETAIL]) * squares.detail
        return fixed + ADAPTIVE * squares.adapted + BIAS + GRID * squares.grid


@compiled
def _rates(mean_square: float, scratch: Scratch) -> _Rates:
    store(scratch.rates, PLAIN, FIXED * (1 / mean_square))
    store(scratch.rates, DETAIL, DETAILED * (1 / mean_square))
    store(scratch.rates, GRIDDED, GRID)
    return _Rates(scratch.rates)


@compiled
def _adaptive_rate(g: np.float32) -> np.float32:
    rate: np.float32 = np.float32(1) / np.sqrt(np.float32(1) + g)
    return rate


@compiled
def _mass(t: float) -> Vector:
    """The total weight of the first t steps in the mean: the integral of 3t²(1 + DECAY·t)."""
    return t * t * t * (1.0 + DECAY * (0.75 * t))


@compiled
def _leader(classes: ClassCounts, lanes: Floats, half: int, but: int) -> tuple[Vector, Vector]:
    """Each lane's best class other than `but`, and its score, which is 0 if there is none."""
    leader, best = load(NO_CLASS), load(-math.inf)
    for number in range(len(classes.counts)):
        if number != but and classes.is_known(number):
            scores = load(lanes[number, half])
            leader = leader + above(scores, best) * (number - leader)
            best = maximum(scores, best)
    return leader, (best if total(leader) >= 0 else load(0.0))
