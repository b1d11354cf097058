"""river, Vowpal Wabbit and LightGBM, each in several set-ups. All learn a payment one wait late."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from benchmarks.payments import WAIT_SECONDS
from benchmarks.quality.fraud.features import DAY

SetUps = Iterator[tuple[str, list[float]]]
"""The name of each, and its scores of the test rows."""

_VW_OPTIONS = (
    "--loss_function hinge",
    "--loss_function logistic",
    "--loss_function logistic -l 4",
    "--loss_function logistic -q ::",
    "--loss_function logistic -l 4 -q ::",
    "--loss_function logistic -l 16",
    "--loss_function logistic -l 16 -q ::",
    "--loss_function logistic --coin",
    "--loss_function logistic --nn 10 --inpass",
)
_LIGHTGBM_SETTINGS = (
    {},
    {"learning_rate": 0.05, "lambda_l2": 10, "num_leaves": 15},
)


@dataclass
class Task:
    features: np.ndarray
    frauds: np.ndarray
    times: np.ndarray
    test: np.ndarray
    """The rows to score, in order."""

    def known(self, times: np.ndarray) -> np.ndarray:
        """How many rows, from the first, have their label at each time."""
        return self.times.searchsorted(times - WAIT_SECONDS)

    @cached_property
    def scaled(self) -> np.ndarray:
        """Each row, standardised by the rows up to it."""
        seen = np.arange(1, len(self.features) + 1)[:, None]
        mean = self.features.cumsum(0) / seen
        variance = (self.features**2).cumsum(0) / seen - mean**2
        return (self.features - mean) / np.sqrt(np.maximum(variance, 1e-12))

    def online(self, learn: Callable[[int], object], score: Callable[[int], float]) -> list[float]:
        scores, learned = [], 0
        for row, known in zip(self.test, self.known(self.times[self.test]), strict=True):
            for earlier in range(learned, known):
                learn(earlier)
            scores.append(score(row))
            learned = known
        return scores


def river(task: Task) -> SetUps:
    from river import linear_model, optim, tree

    linear = linear_model.LogisticRegression
    models = {
        "hinge": linear(loss=optim.losses.Hinge()),
        "logistic": linear(),
        "logistic, SGD(0.001)": linear(optim.SGD(0.001)),
        "logistic, AdaGrad": linear(optim.AdaGrad()),
        "Hoeffding tree": tree.HoeffdingTreeClassifier(max_share_to_split=1),  # Or it never splits.
    }

    def x(row: int) -> dict[int, float]:
        return dict(enumerate(task.scaled[row].tolist()))

    def learn(model, row: int) -> None:
        model.learn_one(x(row), bool(task.frauds[row]))

    def score(model, row: int) -> float:
        return model.predict_proba_one(x(row)).get(True, 0.0)

    for name, model in models.items():
        yield name, task.online(partial(learn, model), partial(score, model))


def vowpal_wabbit(task: Task) -> SetUps:
    from vowpalwabbit import Workspace

    form = "| " + " ".join(f"x{column}:%.5g" for column in range(task.features.shape[1]))
    lines = [form % tuple(row.tolist()) for row in task.scaled]

    def learn(workspace: Workspace, row: int) -> None:
        workspace.learn(f"{1 if task.frauds[row] else -1} {lines[row]}")

    def score(workspace: Workspace, row: int) -> float:
        return workspace.predict(lines[row])

    for options in _VW_OPTIONS:
        # By default it clips a hinge score to ±1, which would tie the top of the ranking.
        workspace = Workspace(f"--quiet --min_prediction -50 --max_prediction 50 {options}")
        yield f"`{options}`", task.online(partial(learn, workspace), partial(score, workspace))
        workspace.finish()


def lightgbm(task: Task) -> SetUps:
    """100 trees, fitted anew each midnight on every row that has its label."""
    import lightgbm

    fixed = {"objective": "binary", "verbosity": -1, "num_threads": 1, "deterministic": True}
    days = task.times[task.test] // DAY
    for settings in _LIGHTGBM_SETTINGS:
        scores: list[float] = []
        for day in np.unique(days):
            known = task.known(day * DAY)
            data = lightgbm.Dataset(task.features[:known], task.frauds[:known])
            model = lightgbm.train(fixed | settings, data)
            scores += model.predict(task.features[task.test[days == day]], num_threads=1).tolist()
        yield ", ".join(f"`{k}={v}`" for k, v in settings.items()) or "defaults", scores


PEERS = {"river": river, "Vowpal Wabbit": vowpal_wabbit, "LightGBM": lightgbm}
