"""river, Vowpal Wabbit and LightGBM, each in several set-ups."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.payments import DAY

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
    "--loss_function logistic -l 4 -q :: --classweight 1:4",
)
_LIGHTGBM_SETTINGS = (
    {},
    {"learning_rate": 0.05, "lambda_l2": 10, "num_leaves": 15},
)
_SHORTLIST = {
    *("logistic, SGD(0.001)", "logistic, AdaGrad", "logistic, SGD(0.001), frauds × 4"),
    *(_VW_OPTIONS[n] for n in (1, 2, 4, 6, 8, 9)),
    "`learning_rate=0.05`, `lambda_l2=10`, `num_leaves=15`",
}


@dataclass
class Task:
    """A payment is fraud from when it is reported. Until then it is honest, once `hold` is over."""

    features: np.ndarray
    times: np.ndarray
    reported: np.ndarray
    """Infinite for those that never are."""
    hold: int
    test: np.ndarray
    """The rows to score, in order."""
    refit_days: int = 1
    shortlist: bool = False
    """Whether to try only the likeliest set-ups."""

    def tried(self, set_ups: Iterable[str]) -> list[str]:
        return [name for name in set_ups if name in _SHORTLIST or not self.shortlist]

    def known(self, now: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows to fit on, and their labels. Early on, the hold is half of the time so far."""
        frauds, hold = self.reported < now, min(self.hold, (now - self.times[0]) / 2)
        rows = np.flatnonzero(frauds | (self.times < now - hold))
        return rows, frauds[rows]

    @cached_property
    def scaled(self) -> np.ndarray:
        """Each row, standardised by the rows up to it."""
        seen = np.arange(1, len(self.features) + 1)[:, None]
        mean = self.features.cumsum(0) / seen
        variance = (self.features**2).cumsum(0) / seen - mean**2
        return (self.features - mean) / np.sqrt(np.maximum(variance, 1e-12))

    def online(
        self, learn: Callable[[int, bool], object], score: Callable[[int], float]
    ) -> list[float]:
        """A fraud that is reported after its hold is learned twice: as honest, then as fraud."""
        honest = np.flatnonzero(self.reported > self.times + self.hold)
        frauds = np.flatnonzero(np.isfinite(self.reported))
        rows = np.concatenate([honest, frauds])
        due = np.concatenate([self.times[honest] + self.hold, self.reported[frauds]])
        order = np.lexsort((rows, due))
        lessons = list(zip(rows[order].tolist(), (order >= len(honest)).tolist(), strict=True))
        scores, learned = [], 0
        for row, known in zip(
            self.test, due[order].searchsorted(self.times[self.test]), strict=True
        ):
            for lesson in lessons[learned:known]:
                learn(*lesson)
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
        "logistic, SGD(0.001), frauds × 4": linear(optim.SGD(0.001), optim.losses.Log(4)),
        "Hoeffding tree": tree.HoeffdingTreeClassifier(max_share_to_split=1),  # Or it never splits.
    }

    def x(row: int) -> dict[int, float]:
        return dict(enumerate(task.scaled[row].tolist()))

    def learn(model, row: int, fraud: bool) -> None:
        model.learn_one(x(row), fraud)

    def score(model, row: int) -> float:
        return model.predict_proba_one(x(row)).get(True, 0.0)

    for name in task.tried(models):
        yield name, task.online(partial(learn, models[name]), partial(score, models[name]))


def vowpal_wabbit(task: Task) -> SetUps:
    """It reads one file, in which a line that has no label is only scored."""
    from vowpalwabbit import Workspace

    form = "| " + " ".join(f"x{column}:%.5g" for column in range(task.features.shape[1])) + "\n"
    rows, lines = [form % tuple(row.tolist()) for row in task.scaled], list[tuple[str, int]]()

    def ask(row: int) -> int:
        lines.append(("", row))
        return len(lines) - 1

    asked = task.online(lambda row, fraud: lines.append(("1 " if fraud else "-1 ", row)), ask)
    with tempfile.TemporaryDirectory(prefix="stream-svm-benchmark-") as scratch:
        data, output = Path(scratch, "data"), Path(scratch, "scores")
        with data.open("w") as file:
            file.writelines(label + rows[row] for label, row in lines)
        # By default it clips a hinge score to ±1, which would tie the top of the ranking.
        fixed = f"--quiet --min_prediction -50 --max_prediction 50 -c -d {data}"
        for options in task.tried(_VW_OPTIONS):
            Workspace(f"{fixed} -p {output} {options}").finish()
            yield f"`{options}`", np.loadtxt(output)[asked].tolist()


def lightgbm(task: Task) -> SetUps:
    """100 trees, fitted anew at midnight on every row that has a label."""
    import lightgbm

    fixed = {"objective": "binary", "verbosity": -1, "num_threads": 1, "deterministic": True}
    days = task.times[task.test] // DAY
    fitted = days - (days - days[0]) % task.refit_days
    set_ups = {
        ", ".join(f"`{k}={v}`" for k, v in settings.items()) or "defaults": settings
        for settings in _LIGHTGBM_SETTINGS
    }
    for name in task.tried(set_ups):
        scores: list[float] = []
        for day in np.unique(fitted):
            rows, labels = task.known(day * DAY)
            data = lightgbm.Dataset(task.features[rows], labels)
            model = lightgbm.train(fixed | set_ups[name], data)
            scores += model.predict(task.features[task.test[fitted == day]], num_threads=1).tolist()
        yield name, scores


PEERS = {"river": river, "Vowpal Wabbit": vowpal_wabbit, "LightGBM": lightgbm}
