"""The soft-margin problem: its objective at given weights, and a lower bound on its minimum.

Weights are an array of [1 + feature, output], with the bias in row 0. Two classes have one
output, and more have one each, with Crammer and Singer's margin.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stream_svm.compiled.arrays import Flags, Floats, Ints


class Problem(NamedTuple):
    """Minimise ½‖w‖² + C·Σ hinge over the rows of X, whose labels are class numbers."""

    X: csr_array
    labels: Ints
    classes: int
    C: float

    def margins(self, weights: Floats) -> Floats:
        scores: Floats = self.X @ weights[1:] + weights[0]
        if self.classes == 2:
            return scores[:, 0] * (2.0 * self.labels - 1)
        own = self._is_own_class()
        margins: Floats = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
        return margins

    def slack(self, weights: Floats) -> Floats:
        return np.maximum(0.0, 1.0 - self.margins(weights))

    def objective(self, weights: Floats) -> float:
        return float(np.square(weights[1:]).sum() / 2 + self.C * self.slack(weights).sum())

    def lower_bound(self, alpha: Floats) -> float:
        """The dual objective, Σα - ½‖w(α)‖², which no weights can get below.

        `alpha[i, k]` is how hard row i pushes against class k, and a row's sum is at most C.
        A free bias also requires that each class pushes as hard as it is pushed, so each class's
        rows are first scaled down until that holds.
        """
        own = self._is_own_class()
        pushes = own.T @ alpha
        excess = np.diag(pushes.sum(axis=1)) - pushes.T
        scales = 1 - np.linalg.lstsq(excess, excess.sum(axis=1), rcond=1e-12)[0]
        alpha = alpha * (scales / scales.max())[self.labels, None]
        w = self.X.T @ (own * alpha.sum(axis=1, keepdims=True) - alpha)
        return float(alpha.sum() - np.square(w[:, 1] if self.classes == 2 else w).sum() / 2)

    def _is_own_class(self) -> Flags:
        own: Flags = self.labels[:, None] == np.arange(self.classes)
        return own
