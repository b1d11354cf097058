"""river's and Vowpal Wabbit's linear classifiers at their default settings.

Neither reads raw features, so each gets what its users would write: one-hot categories and word
indicators, and for river a running standard scaler.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.quality.streams import TEXT_FIELD, Features, Label, Stream, schedule

Vector = dict[str, float]
Guesses = list[Label | None]

_IDEOGRAPHS = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|[^\W{_IDEOGRAPHS}]+")
_IDEOGRAPH_PAIR = re.compile(rf"(?=([{_IDEOGRAPHS}]{{2}}))")


def peer_errors(stream: Stream, delay: int) -> dict[str, float]:
    parts = [split(features) for features in stream.features]
    runs = {**dict(_river(stream, parts, delay)), **dict(_vowpal_wabbit(stream, parts, delay))}
    return {name: error_rate(guesses, stream.labels) for name, guesses in runs.items()}


def error_rate(guesses: Guesses, labels: list[Label]) -> float:
    return sum(guess != label for guess, label in zip(guesses, labels, strict=True)) / len(labels)


def split(features: Features) -> tuple[Vector, Vector]:
    """The numbers, and the indicators. Chinese has no spaces, so it gets characters and pairs."""
    numbers, indicators = {}, []
    for field, value in features.items():
        if isinstance(value, str) and field == TEXT_FIELD:
            words = _WORD.findall(value.lower()) + _IDEOGRAPH_PAIR.findall(value)
            indicators += [f"{field}:{word}" for word in words]
        elif isinstance(value, str):
            indicators.append(f"{field}={value}")
        elif value is not None:
            numbers[field] = float(value)
    return numbers, dict.fromkeys(indicators, 1.0)


def _river(
    stream: Stream, parts: list[tuple[Vector, Vector]], delay: int
) -> Iterator[tuple[str, Guesses]]:
    from river import linear_model, multiclass, optim

    models: dict[str, Any] = {
        "river_hinge": linear_model.LogisticRegression(loss=optim.losses.Hinge()),
        "river_logistic": linear_model.LogisticRegression(),
        "river_pa": linear_model.PAClassifier(),
        "river_alma": linear_model.ALMAClassifier(),
    }
    if stream.multiclass:
        models = {name: multiclass.OneVsRestClassifier(model) for name, model in models.items()}
        models["river_softmax"] = linear_model.SoftmaxRegression()
    asked, taught = _scaled(parts, delay)
    for name, model in models.items():
        lessons = list(zip(taught, stream.labels, strict=False))
        yield name, run(model.predict_one, model.learn_one, asked, lessons, delay)


def _scaled(parts: list[tuple[Vector, Vector]], delay: int) -> tuple[list[Vector], list[Vector]]:
    """Each row as a river pipeline hands it on: when predicting, and when learning.

    Sparse numbers are left alone, because centring them throws away their presence.
    """
    from river import preprocessing

    fields = {field for numbers, _ in parts for field in numbers}
    if sum(len(numbers) for numbers, _ in parts) < len(fields) * len(parts) / 2:
        plain = [numbers | indicators for numbers, indicators in parts]
        return plain, plain
    scaler = preprocessing.StandardScaler()
    asked, taught = [], []
    for row, labelled in schedule(len(parts), delay):
        asked.append(scaler.transform_one(parts[row][0]) | parts[row][1])
        if labelled is not None:
            numbers, indicators = parts[labelled]
            scaler.learn_one(numbers)
            taught.append(scaler.transform_one(numbers) | indicators)
    return asked, taught


def _vowpal_wabbit(
    stream: Stream, parts: list[tuple[Vector, Vector]], delay: int
) -> Iterator[tuple[str, Guesses]]:
    for loss in ("hinge", "logistic"):
        yield f"vw_{loss}", vowpal_wabbit(stream, parts, delay, f"--loss_function {loss}")


def vowpal_wabbit(
    stream: Stream, parts: list[tuple[Vector, Vector]], delay: int, options: str
) -> Guesses:
    from vowpalwabbit import Workspace

    lines = [_vw_line(numbers | indicators) for numbers, indicators in parts]
    if stream.multiclass:
        codes = {label: number for number, label in enumerate(stream.classes, start=1)}
    else:
        codes = {False: -1, True: 1}
    lessons = [(f"{codes[y]} {line}",) for line, y in zip(lines, stream.labels, strict=True)]
    reduction = f"--oaa {len(codes)}" if stream.multiclass else ""
    workspace = Workspace(f"--quiet -b 20 {options} {reduction}")
    answers = run(workspace.predict, workspace.learn, lines, lessons, delay)
    workspace.finish()
    return [stream.classes[a - 1] if stream.multiclass else a > 0 for a in answers]


_escape = partial(re.compile(r"[\s:|]").sub, "_")


def _vw_line(vector: Vector) -> str:
    return "| " + " ".join(f"{_escape(name)}:{value!r}" for name, value in vector.items())


def run(
    predict: Callable[[Any], Any],
    learn: Callable[..., object],
    questions: list[Any],
    lessons: list[Any],
    delay: int,
) -> list[Any]:
    answers = []
    for row, labelled in schedule(len(questions), delay):
        answers.append(predict(questions[row]))
        if labelled is not None:
            learn(*lessons[labelled])
    return answers
