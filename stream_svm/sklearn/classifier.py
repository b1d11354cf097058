"""The scikit-learn interface: checks of the input, the fitted attributes, and prediction."""

import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.encoding.scaling import LARGEST
from stream_svm.sklearn.passes import one_pass, solve
from stream_svm.sklearn.problem import Problem


class StreamSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear SVM that minimises ½‖w‖² + C·Σ hinge by Pegasos steps. The bias is free.

    >>> svm = StreamSVC(C=1.0).fit([[0.0], [1.0], [3.0], [4.0]], ["no", "no", "yes", "yes"])
    >>> svm.predict([[0.5], [3.5]]).tolist()
    ['no', 'yes']

    Parameters
    ----------
    C : float
        The price of a unit of slack. A larger C fits closer, with a narrower margin.
    tol : float
        `fit` stops once the objective is proven to be within this share of its minimum.
    max_iter : int
        The most passes that `fit` makes over the rows. If they run out, it warns.
    random_state : int, RandomState or None
        Seeds the order of the rows in `fit`.

    Attributes
    ----------
    coef_, intercept_ : arrays of shape (1, n_features) and (1,)
        w and b. With more than two classes there is one of each for every class.
    slack_ : array of shape (n_samples,)
        ξ of each training row, which is its hinge loss.
    support_ : array of int
        The training rows on the margin or short of it.
    objective_ : float
        ½‖w‖² + C·Σ ξ.
    n_iter_ : int
        The passes made by the last call.
    """

    def __init__(
        self, C: float = 1.0, *, tol: float = 0.005, max_iter: int = 50_000, random_state: Any = 0
    ) -> None:
        self.C, self.tol, self.max_iter, self.random_state = C, tol, max_iter, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and pass over the rows until the objective is within `tol` of its least."""
        X, y = self._checked(X, y, reset=True)
        classes = unique_labels(y)
        problem = self._problem(X, y, classes)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        weights, passes, gap = solve(problem, self.tol, self.max_iter, np.random.default_rng(seed))
        self.classes_, self.n_iter_ = classes, passes
        self._latest, self._rows_seen = weights.copy(), len(y)
        self._adopt(problem, weights)
        if gap > self.tol:
            warnings.warn(
                f"StreamSVC did not converge in {passes} passes: the duality gap is {gap:.2%}, "
                f"and tol is {self.tol:.2%}. Standardise the features, lower C or raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Take one step on each row, in order. The first call needs all the `classes`.

        `slack_`, `support_` and `objective_` then describe the rows of this call.
        """
        first = not hasattr(self, "classes_")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        classes = self.classes_ if classes is None else unique_labels(classes)
        if not first and not np.array_equal(classes, self.classes_):
            raise ValueError(f"classes={classes} is not the same as before: {self.classes_}")
        X, y = self._checked(X, y, reset=first)
        problem = self._problem(X, y, classes)
        if first:
            self._latest = np.zeros((1 + X.shape[1], len(classes) if len(classes) > 2 else 1))
            self.classes_, self._rows_seen = classes, 0
        before = self._latest if first else np.vstack([self.intercept_, self.coef_.T])
        self._latest, mean = one_pass(problem, self._latest)
        self._rows_seen += len(y)
        self.n_iter_ = 1
        self._adopt(problem, before + (mean - before) * (len(y) / self._rows_seen))
        return self

    def decision_function(self, X: Any) -> Floats:
        """w·x + b, which is above 0 for `classes_[1]`. With more classes, a column for each."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        scores: Floats = X @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Records:
        """The class with the highest score."""
        scores = self.decision_function(X)
        numbers = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        labels: Records = self.classes_[numbers]
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[csr_array, Records]:
        """Dense and sparse input become the same matrix, so they give the same model."""
        for name in ("C", "tol"):
            value = check_scalar(getattr(self, name), name, Real)
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be a finite number above 0, not {value}")
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, reset=reset)
        check_classification_targets(y)
        X = csr_array(X, copy=True)
        X.check_format()  # Compiled code checks no index.
        X.sum_duplicates()
        X.eliminate_zeros()
        if np.abs(X.data).max(initial=0) > LARGEST:
            raise ValueError(f"X has a value beyond ±{LARGEST:g}: standardise the features")
        return X, y

    def _problem(self, X: csr_array, y: Records, classes: Records) -> Problem:
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise ValueError(
                f"StreamSVC needs 2 to {MAX_CLASSES} classes, and got {len(classes)} class(es)"
            )
        if len(unknown := y[~np.isin(y, classes)]):
            raise ValueError(f"y has the label {unknown[0]}, which is not in classes={classes}")
        labels = np.searchsorted(classes, y).astype(np.int64)
        return Problem(X, labels, len(classes), float(self.C))

    def _adopt(self, problem: Problem, weights: Floats) -> None:
        self.intercept_, self.coef_ = weights[0], weights[1:].T.copy()
        self.slack_ = problem.slack(weights)
        self.support_ = np.flatnonzero(problem.margins(weights) <= 1)
        self.objective_ = problem.objective(weights)
