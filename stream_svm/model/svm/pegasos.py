"""Plain Pegasos (`--lambda`): minimise (λ/2)‖w‖² + mean hinge loss, with b unregularised.

Each step shrinks w by 1 − ηλ. That telescopes to w = η·v, where v is the sum of the steps' τ·y·x,
so the shrinking is in `score` and costs a step nothing.

What is served is the mean of the iterates, each weighted by 1/η. That is (t·v − u) / Σ(1/η),
where u sums each change of v times the number of steps before it.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import WIDTH, Vector, load
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.svm.class_counts import ClassCounts
from stream_svm.model.svm.loss import hinge_loss, margin_and_rival
from stream_svm.model.svm.multiclass import MulticlassWeights
from stream_svm.model.svm.weights import BinaryWeights, Scratch, SparseVector, U, V, save_step


class Pegasos(NamedTuple):
    w: BinaryWeights | MulticlassWeights
    classes: ClassCounts
    lam: float

    @compiled
    def step(
        self, x: SparseVector, y: int, weight: float, t: float, saved: Any, scratch: Scratch
    ) -> tuple[int, float]:
        """Learn the example that `score` has just seen, after t others, and save the step.

        Return how many outputs moved, and how far the margin did.
        """
        m, rival = margin_and_rival(self.classes, scratch.latest, y)
        save_step(saved, 0.0, rival)
        if hinge_loss(m) == 0:
            return 0, 0.0
        eta = 1 / (self.lam * (t + 1) + 1)
        square = 1.0  # ‖x‖² + 1, for the bias is the weight of a constant 1.
        for term in x:
            square += term.value**2
        # τ shortens a step so that it moves the margin neither past 1 nor by more than 1.
        tau = weight * min(1.0, min(hinge_loss(m), 1.0) / (eta * square))
        self.w.add(x, y, rival, tau, _SameRate(1.0), t, scratch)  # w ← w + η·τ·y·x
        self.w.add_to_bias(y, rival, eta * tau, _mass(self.lam, t))  # b ← b + η·τ·y
        save_step(saved, tau, rival)
        return (1 if rival == NO_CLASS else 2), tau * eta * square

    @compiled
    def take_back(self, x: SparseVector, y: int, t: float, saved: Any, scratch: Scratch) -> None:
        """Subtract a saved step. The mean keeps it for the time that it stood."""
        tau, rival = -np.float64(saved.lengths[0, 0]), np.int64(saved.rivals[0, 0])
        self.w.add(x, y, rival, tau, _SameRate(1.0), t, scratch)
        self.w.add_to_bias(y, rival, tau / (self.lam * (saved.t + 1) + 1), _mass(self.lam, t))

    @compiled
    def score(
        self, x: SparseVector, t: float, scores: Floats, votes: Records, scratch: Scratch
    ) -> None:
        """Fill `scores` from the mean weights, which are served. The step goes by the latest."""
        mass = max(_mass(self.lam, t), 1.0)
        self.w.dot(x, scratch.sums)
        for output in range(len(scores)):
            v, u, b = scratch.sums[output, V, 0], scratch.sums[output, U, 0], self.w.bias(output)
            scratch.latest[output] = v / (self.lam * t + 1) + b[V]
            scores[output] = (t * v - u) / mass + b[V] - b[U] / mass

    @compiled
    def blend(self, t: float) -> tuple[Vector, Vector]:
        """What `score` multiplies v·x and u·x by. `dot` gives WIDTH copies of each."""
        mass = WIDTH * max(_mass(self.lam, t), 1.0)
        return load(t / mass), load(-1 / mass)

    @compiled
    def is_inside_margin(self, y: int, scratch: Scratch) -> bool:
        return margin_and_rival(self.classes, scratch.latest, y)[0] < 1

    def ages(self, t: float) -> Floats:
        """[feature or bias, learner]: what a change of v after t steps is multiplied by in u."""
        return np.array([[t], [_mass(self.lam, t)]])

    def served(self, cells: Records, of_bias: Flags, t: float) -> Floats:
        """The weight that `score` gives each of these cells."""
        t, mass = self.ages(max(t, 1.0)).ravel()
        weights: Floats = (np.where(of_bias, mass, t) * cells[:, V] - cells[:, U]) / mass
        return weights

    def regularisation(self) -> float:
        return self.lam


class _SameRate(NamedTuple):
    rate: float

    @compiled
    def of(self, term: Any) -> float:
        return self.rate


@compiled
def _mass(lam: float, t: float) -> float:
    """Σ(1/η) over the first t steps."""
    return t * (1 + lam * (t + 1) / 2)
