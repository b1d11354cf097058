"""Feeds the rows of a matrix to the daemon's Pegasos step: many passes for `fit`, or just one."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import entry_point
from stream_svm.model.batches import SAVED
from stream_svm.model.classes import Classes
from stream_svm.model.learner.learner import Learner
from stream_svm.model.svm.loss import margin_and_rival
from stream_svm.model.svm.pegasos import Pegasos
from stream_svm.model.svm.weights import BIAS_ROW, TERM, Scratch, V, this_thread
from stream_svm.options import ModelOptions
from stream_svm.sklearn.problem import Problem

_STEPS_PER_CALL = 1 << 16
"""Ctrl-C is noticed between two calls of the kernel."""
_LARGEST_LAMBDA = 0.003
"""Past this, η falls so fast that the bias stops short of its best value."""


class _Rows(NamedTuple):
    """A CSR matrix and its labels, as compiled code takes them."""

    starts: Ints
    columns: Ints
    values: Floats
    labels: Ints


@entry_point
def _learn(
    svm: Pegasos,
    progress: Records,
    rows: _Rows,
    order: Ints,
    lam_t: float,
    lengths: Floats,
    work: tuple[Records, Floats, Records, Scratch],
) -> None:
    """Step on the rows in `order`, and add each step's length τ to `lengths[row, rival class]`.

    A `lam_t` other than 0 makes λ fall with each step, so that λt stays at that value.
    """
    terms, scores, saved, scratch = work
    for i in order:
        start, y, t = rows.starts[i], rows.labels[i], progress[0].clock
        x = terms[: rows.starts[i + 1] - start]
        for j in range(len(x)):
            x[j].row, x[j].value = 1 + rows.columns[start + j], rows.values[start + j]
        svm.score(x, t, scores, saved[0].votes, scratch)
        if lam_t:
            svm = Pegasos(svm.w, svm.classes, lam_t / (t + 1))
        output, rival = 0, 1 - y
        if svm.classes.multiclass:
            output, rival = y, margin_and_rival(svm.classes, scratch.latest, y)[1]
        bias = svm.w.bias(output)[V]
        svm.step(x, y, 1.0, t, saved[0], scratch)
        progress[0].clock += 1
        moved = abs(svm.w.bias(output)[V] - bias)  # That is η·τ.
        lengths[i, rival] += moved * (svm.lam * (t + 1) + 1)


class _Learner:
    """The daemon's learner, for one problem. Feature j is row 1 + j."""

    def __init__(self, problem: Problem, scale: float, lam: float) -> None:
        X = problem.X
        options = ModelOptions(lam=1.0, classes=tuple(map(str, range(problem.classes))))
        self._learner = learner = Learner(options, Classes(options))
        self._all, size = np.arange(1 + X.shape[1]), learner.budget.size.copy()
        size["rows"], shape = len(self._all), (len(self._all), learner.svm.w.outputs)
        rows, outputs = np.indices(shape).reshape(2, -1)
        zeros = {"weights": np.zeros((len(rows), 2)), "weights_outputs": outputs}
        learner.load(zeros | {"weights_rows": rows, "size": size})
        self.svm = Pegasos(learner.svm.w, learner.svm.classes, float(lam))
        self.progress = learner.progress
        self.cells = self.svm.w.cells_of(self._all).numbers.reshape(shape)
        """[row, output]. Each has its cell from the start, so the bound never applies."""
        starts, columns = X.indptr.astype(np.int64), X.indices.astype(np.int64)
        self._rows = _Rows(starts, columns, X.data * scale, problem.labels)
        terms = np.zeros(np.diff(starts).max(), TERM)
        self._work = terms, np.zeros(shape[1]), np.zeros(1, SAVED), this_thread.scratch
        self.lengths = np.zeros((X.shape[0], problem.classes))

    def learn(self, order: Ints, lam_t: float = 0.0) -> None:
        _learn(self.svm, self.progress, self._rows, order, lam_t, self.lengths, self._work)

    def served(self, feature_scale: float) -> Floats:
        self._learner.svm = self.svm
        weights = self._learner.served_matrix(self._all)
        weights[1:] *= feature_scale
        return weights


class Solution(NamedTuple):
    weights: Floats
    passes: int
    gap: float
    """The objective is at most this share above its minimum."""


def solve(problem: Problem, tol: float, most_passes: int, random: np.random.Generator) -> Solution:
    """Make shuffled passes, in ever longer rounds, until the duality gap is within `tol`.

    A row's mean step length over a round, times C, estimates its dual variable α.
    """
    X, centre = _centred(problem.X)
    problem = problem._replace(X=X)
    count = X.shape[0]
    # Scaling the rows by s and λ by s² is the same problem. At mean ‖x‖² = 1, w and b keep pace.
    lam = 1 / max(problem.C * np.square(X.data).sum(), 1 / _LARGEST_LAMBDA)
    scale = np.sqrt(lam * problem.C * count)
    learner = _Learner(problem, scale, lam)
    passes, bound, gap = 0, 0.0, np.inf
    while gap > tol and passes < most_passes:
        more = min(max(passes // 2, 8), most_passes - passes)
        learner.lengths.fill(0)
        at_once = max(_STEPS_PER_CALL // count, 1)
        for done in range(0, more, at_once):
            orders = np.tile(np.arange(count), (min(at_once, more - done), 1))
            learner.learn(random.permuted(orders, axis=1).ravel())
        passes += more
        weights = learner.served(scale)
        bound = max(bound, problem.lower_bound(learner.lengths * (problem.C / more)))
        gap = problem.objective(weights) / bound - 1 if bound else np.inf
    weights[BIAS_ROW] -= centre @ weights[1:]
    return Solution(weights, passes, gap)


def _centred(X: csr_array) -> tuple[csr_array, Floats]:
    """Subtract the mean of each column that is mostly non-zero, which keeps X about as sparse.

    The bias is free, so this leaves the best w as it was, and the steps reach it sooner.
    """
    count, width = X.shape
    dense = np.bincount(X.indices, minlength=width) > count / 2
    centre = np.where(dense, X.sum(axis=0) / count, 0.0)
    return X - csr_array(np.ones((count, 1))) @ csr_array(centre[None]), centre


def one_pass(problem: Problem, start: Floats) -> tuple[Floats, Floats]:
    """Go on from the weights `start`. Return the last iterate, and the mean of this pass's.

    Every row so far is in the objective, so λ = 1/(C·t), and η stays at C/(1 + C). Scaling the
    rows by √(1 + C) makes a full step add C·y·x to w, the most that a row adds at the minimum.
    """
    count, C = problem.X.shape[0], problem.C
    scale, eta = np.sqrt(1 + C), C / (1 + C)
    learner = _Learner(problem, scale, lam=1 / C)
    units = np.full((len(start), 1), scale * eta)
    units[BIAS_ROW] = 1
    learner.svm.w.sums[learner.cells, V] = start / units
    learner.progress["clock"] = 1  # `start` is the first iterate.
    learner.learn(np.arange(count), lam_t=1 / C)
    # `served` divides by the Σ(1/η) of a fixed λ. Here that sum is t/η.
    t = count + 1
    learner.svm = learner.svm._replace(lam=1 / (C * (t + 1)))
    _, mass = learner.svm.ages(t).ravel()
    mean = learner.served(scale * mass * eta / t)
    return learner.svm.w.sums[learner.cells, V] * units, (t * mean - start) / count
