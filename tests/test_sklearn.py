"""StreamSVC, against scikit-learn's checks and its exact solver."""

import doctest
import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from stream_svm.sklearn import StreamSVC, classifier

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return scale(X), y


def eights():
    X, y = datasets.load_digits(return_X_y=True)
    return X[:600] / 16, y[:600] == 8


def unscaled_iris():
    X, y = datasets.load_iris(return_X_y=True)
    return X, y == 2


def rare_positives():
    return datasets.make_classification(600, weights=[0.95], random_state=0)


def small_and_few():
    X = np.random.default_rng(0).normal(size=(30, 50))
    return X / 10, X[:, 0] > 0.5


def hinge(svm, X, y):
    return np.maximum(0, 1 - np.where(y, 1, -1) * svm.decision_function(X))


def objective(svm, X, y):
    return np.square(svm.coef_).sum() / 2 + svm.C * hinge(svm, X, y).sum()


def test_it_passes_every_estimator_check():
    results = check_estimator(StreamSVC(), on_skip=None)
    skipped = {result["check_name"] for result in results if result["status"] != "passed"}
    assert skipped <= {"check_array_api_input"}


@pytest.mark.parametrize("C", [0.01, 0.1, 1])
@pytest.mark.parametrize("data", [cancer, eights, unscaled_iris, rare_positives, small_and_few])
def test_the_objective_is_within_tol_of_an_exact_solvers(data, C):
    X, y = data()
    ours, exact = StreamSVC(C).fit(X, y), SVC(kernel="linear", C=C, tol=1e-6).fit(X, y)
    assert ours.objective_ == pytest.approx(objective(ours, X, y))
    assert ours.objective_ == pytest.approx(objective(exact, X, y), rel=ours.tol)


def test_three_classes_reach_crammer_and_singers_minimum():
    X, y = datasets.load_iris(return_X_y=True)
    X, y = scale(X[::5, 2:]), y[::5]
    own = np.eye(3)[y]

    def room(point):
        scores = X @ point[:6].reshape(2, 3) + point[6:9]
        return (scores[own == 1][:, None] - scores + point[9:, None] - (1 - own)).ravel()

    exact = optimize.minimize(
        lambda point: point[:6] @ point[:6] / 2 + point[9:].sum(),
        np.ones(9 + len(y)),
        constraints={"type": "ineq", "fun": room},
    )
    ours = StreamSVC().fit(X, y)
    assert ours.coef_.shape == (3, 2)
    assert ours.objective_ == pytest.approx(exact.fun, rel=ours.tol)


def test_slack_is_the_hinge_loss_and_support_is_where_it_starts():
    X, y = cancer()
    ours, exact = StreamSVC(0.1).fit(X, y), SVC(kernel="linear", C=0.1).fit(X, y)
    assert ours.slack_ == pytest.approx(hinge(ours, X, y))
    assert ours.support_.tolist() == np.flatnonzero(ours.slack_).tolist()
    assert len(set(ours.support_) ^ set(exact.support_)) < len(exact.support_) / 5


def test_it_warns_when_the_passes_run_out():
    with pytest.warns(ConvergenceWarning, match="did not converge in 20 passes.*max_iter"):
        assert StreamSVC(max_iter=20).fit(*cancer()).n_iter_ == 20


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gives_the_same_model(form):
    X, y = eights()
    dense, ours = StreamSVC(0.1).fit(X, y), StreamSVC(0.1).fit(form(X), y)
    assert ours.coef_.tolist() == dense.coef_.tolist()
    assert ours.decision_function(form(X)) == pytest.approx(dense.decision_function(X))


def test_a_wide_matrix_is_never_made_dense():
    X = sparse.eye_array(20_000, 500_000, format="csr")
    y = np.arange(20_000) % 2
    assert StreamSVC().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("C", [0.01, 1, 100])
def test_partial_fit_takes_the_documented_steps_wherever_batches_fall(C):
    X, y = cancer()
    w, b, iterates = np.zeros(X.shape[1]), 0.0, []
    for x, sign in zip(X, 2 * y - 1, strict=True):
        eta = C / (1 + C)
        length = min(1, np.clip(1 - sign * (w @ x + b), 0, 1) / (C * x @ x + eta))
        w, b = w + length * C * sign * x, b + length * eta * sign
        iterates.append([b, *w])
    ours = StreamSVC(C)
    for rows in np.split(np.arange(len(y)), [1, 2, 100, 350]):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], y[rows], classes=[0, 1])))
    assert [*ours.intercept_, *ours.coef_[0]] == pytest.approx(np.mean(iterates, axis=0))
    assert ours.slack_ == pytest.approx(hinge(ours, X[350:], y[350:]))
    assert ours.score(X, y) > 0.96


def test_partial_fit_goes_on_from_fit():
    X, y = cancer()
    ours = StreamSVC(0.1).fit(X[:500], y[:500])
    before = ours.coef_
    ours.partial_fit(X[500:], y[500:])
    assert 0 < np.linalg.norm(ours.coef_ - before) < np.linalg.norm(before) / 10


def test_bad_input_is_refused_by_name():
    X, y = [[0.0], [1.0]], [0, 1]
    for C in (0, -1, np.inf, np.nan):
        with pytest.raises(ValueError, match="C must be a finite number above 0"):
            StreamSVC(C).fit(X, y)
    with pytest.raises(ValueError, match="classes must be passed"):
        StreamSVC().partial_fit(X, y)
    with pytest.raises(ValueError, match="the label 1, which is not in classes"):
        StreamSVC().partial_fit(X, y, classes=[0, 2])
    with pytest.raises(ValueError, match="2 to 100 classes, and got 101"):
        StreamSVC().partial_fit(X, y, classes=np.arange(101))
    with pytest.raises(ValueError, match="a value beyond"):
        StreamSVC().fit([[0.0], [1e200]], y)


def test_without_scikit_learn_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "stream_svm.sklearn")
    with pytest.raises(ImportError, match=r"pip install 'stream-svm\[sklearn\]'"):
        importlib.import_module("stream_svm.sklearn")


def test_the_documented_examples_hold():
    page = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    _, section = page.replace("```", "").split("\n## scikit-learn\n")
    examples = doctest.DocTestParser().get_doctest(section, {}, "docs", None, 0)
    for result in (doctest.DocTestRunner().run(examples), doctest.testmod(classifier)):
        assert result.attempted
        assert not result.failed
