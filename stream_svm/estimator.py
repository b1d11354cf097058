"""`StreamSVM`: the daemon's model as a river classifier."""

import copyreg
import os
import re
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import msgspec
import numpy as np
from river import base

from stream_svm.compiled.arrays import Floats, Ints
from stream_svm.conversion import (
    Label,
    column_like,
    column_of,
    plain_features,
    plain_label,
    rows_of,
    table_like,
)
from stream_svm.errors import BadUsage, Fatal, Fault
from stream_svm.features.packing import Packed
from stream_svm.known_fields import load_with_known_fields
from stream_svm.limits import MAX_REASONS, MAX_WEIGHT
from stream_svm.messages.calendar import add_calendar, take_times
from stream_svm.messages.times import time_zone
from stream_svm.model import UNLABELLED, Examples, Model, Scores
from stream_svm.model import file as model_file
from stream_svm.model.batches import ReasonsWanted
from stream_svm.model.classes import Classes
from stream_svm.model.learner.reasons import named_reasons
from stream_svm.options import DEFAULT_MAX_ENTITIES, DEFAULT_MAX_FEATURES, ModelOptions

Features = Mapping[Any, Any] | Sequence[float] | np.ndarray
FieldNames = str | Iterable[Hashable] | None

_Number = int | float | np.integer | np.floating
_FIELD_OPTIONS = ("text", "categorical", "numeric", "ignore", "entity", "datetime", "per")
_FLAG = re.compile(r"--([a-z][a-z-]+)")
_STEPS_BETWEEN_WARNINGS = 100

copyreg.pickle(Model, lambda model: (Model.from_snapshot, (model.snapshot(),)))


class StreamSVM(base.MiniBatchClassifier):
    """A linear SVM that learns from raw features, one example at a time, with no tuning.

    The parameters are the command line's model options; `lam` is `--lambda`. The batch methods
    take a data frame and answer in kind, or take a list of examples, a 2-D array or a sparse
    matrix and give a list. Unusable input raises ValueError, and then nothing is learned.

    >>> model = StreamSVM(classes=["ham", "spam"], text="body")
    >>> model.learn_one({"body": "win a free prize"}, "spam")
    >>> model.learn_one({"body": "lunch at noon?"}, "ham")
    >>> model.predict_one({"body": "a free prize for you"})
    'spam'
    """

    _learned_naming: frozenset[str] = frozenset()
    """How the features that it has learned were told apart: "by name", "by position" or both."""

    def __init__(
        self,
        *,
        lam: float | None = None,
        classes: Iterable[Label] | None = None,
        multiclass: bool = False,
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        text: FieldNames = None,
        categorical: FieldNames = None,
        numeric: FieldNames = None,
        ignore: FieldNames = None,
        cross: Iterable[str | Iterable[Hashable]] | None = None,
        interactions: bool = False,
        per: FieldNames = None,
        max_features: int = DEFAULT_MAX_FEATURES,
        entity: FieldNames = None,
        max_entities: int = DEFAULT_MAX_ENTITIES,
        datetime: FieldNames = None,
        time_field: str | None = None,
        timezone: str = "UTC",
    ) -> None:
        self.lam, self.multiclass, self.max_features = lam, multiclass, max_features
        self.classes, self.class_weight = _listed(classes), class_weight
        self.text, self.categorical = _listed(text), _listed(categorical)
        self.numeric, self.ignore = _listed(numeric), _listed(ignore)
        self.cross, self.interactions, self.per = _listed(cross), interactions, _listed(per)
        self.entity, self.max_entities = _listed(entity), max_entities
        self.datetime, self.time_field, self.timezone = _listed(datetime), time_field, timezone
        try:
            time_zone(timezone)
            self._model = Model(self._options())
        except BadUsage as error:
            raise ValueError(_as_parameters(str(error))) from None
        declared = self.classes or (() if multiclass else (False, True))
        self._labels: dict[int, Label] = dict(enumerate(map(plain_label, declared)))
        """By class number, the caller's value for each class declared or taught so far."""

    def _options(self) -> ModelOptions:
        if isinstance(self.class_weight, Mapping):
            weights = [f"{_name(label)}={weight}" for label, weight in self.class_weight.items()]
        else:
            weights = _listed(self.class_weight) or []
        fields: Any = {name: tuple(map(str, getattr(self, name) or ())) for name in _FIELD_OPTIONS}
        return ModelOptions(
            lam=None if self.lam is None else float(self.lam),
            classes=tuple(map(_name, self.classes or ())),
            multiclass=bool(self.multiclass),
            class_weight=tuple(weights),
            cross=tuple(",".join(map(str, _listed(cross) or ())) for cross in self.cross or ()),
            interactions=bool(self.interactions),
            max_features=int(self.max_features),
            max_entities=int(self.max_entities),
            time_field=self.time_field or "",
            timezone=self.timezone,
            **fields,
        )

    @property
    def _multiclass(self) -> bool:
        return self._model.classes.multiclass

    def learn_one(self, x: Features, y: Label, w: float = 1.0) -> None:
        """Learn an example that counts `w` times."""
        self._learn([x], [y], [w])

    def learn_many(self, X: Any, y: Iterable[Label], w: float | Iterable[float] = 1.0) -> None:
        """The same as `learn_one` on each row in turn."""
        rows = rows_of(X, self._model.options)
        weights = column_of(w, "weights") if isinstance(w, Iterable) else [w] * len(rows)
        self._learn(rows, column_of(y, "labels"), weights)

    def predict_one(self, x: Features, **kwargs: Any) -> Any:
        """The label, or None from a model that has not been taught it yet."""
        return self._predictions([x])[0]

    def predict_many(self, X: Any) -> Any:
        return column_like(X, self._predictions(rows_of(X, self._model.options)))

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        """Each label's calibrated probability."""
        return dict(zip(self._labels.values(), self._probabilities([x])[0].tolist(), strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        return table_like(
            X, self._probabilities(rows_of(X, self._model.options)), list(self._labels.values())
        )

    def score_one(self, x: Features) -> float:
        """w·x + b, which is above 0 for the positive class. Multiclass: the predicted class's."""
        return float(self._score([x]).scores[0])

    def score_many(self, X: Any) -> Any:
        return column_like(X, self._score(rows_of(X, self._model.options)).scores.tolist())

    def reasons_one(self, x: Features, n: int = 3) -> list[dict[str, Any]]:
        """The n features that push the score most towards the prediction, as `--reasons` does."""
        if not (isinstance(n, int | np.integer) and 1 <= n <= MAX_REASONS):
            raise ValueError(f"n must be a whole number from 1 to {MAX_REASONS}, not {n!r}")
        learner, entities = self._model.learner, self._model.options.entity
        examples = self._unlabelled([x])
        batch = learner.batch_of(examples, False, ReasonsWanted(int(n)))
        learner.run(batch, 0, 1)
        (reasons,) = named_reasons(batch, learner.rules, entities, examples.coverage)
        return list(map(msgspec.structs.asdict, reasons))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `--warm-start` reads, whole or not at all."""
        try:
            model_file.save(self._model, path, self._labels)
        except Fatal as error:
            raise error.__cause__ or error from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file written by `save`, `replay --save` or `model export`."""
        try:
            model = load_with_known_fields(path)
        except Fatal as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise ValueError(str(error)) from None
        options, labels = model.options, model_file.labels_in(path)
        if labels is None:
            named = options.multiclass or options.classes
            labels = dict(enumerate(model.report().classes if named else (False, True)))
        pairs = [item.rpartition("=") for item in options.class_weight]
        weights = {name: float(weight) for name, _, weight in pairs if name}
        loaded = cls(
            lam=options.lam,
            classes=[labels[number] for number in range(len(options.classes))] or None,
            multiclass=options.multiclass,
            class_weight=weights or ("balanced" if pairs else None),
            cross=options.cross or None,
            interactions=options.interactions,
            max_features=options.max_features,
            max_entities=options.max_entities,
            time_field=options.time_field or None,
            timezone=options.timezone,
            **{name: getattr(options, name) or None for name in _FIELD_OPTIONS},
        )
        loaded._model, loaded._labels = model, labels
        fields = [*options.known_fields(), *options.text, *options.categorical, *options.numeric]
        loaded._learned_naming = _naming([{field: 1} for field in fields])
        return loaded

    def _learn(self, rows: list[Any], y: list[Label], w: list[float]) -> None:
        if not len(rows) == len(y) == len(w):
            raise ValueError(f"there are {len(rows)} rows, {len(y)} labels and {len(w)} weights")
        for weight in w:
            if not (isinstance(weight, _Number) and 0 <= weight <= MAX_WEIGHT):
                raise ValueError(f"the weight {weight!r} is not a number from 0 to {MAX_WEIGHT:g}")
        (packed, times), labels = self._pack(rows), list(map(plain_label, y))
        numbers = self._number(labels)

        before = self._model.step
        examples = Examples(packed.data, packed.bounds[:-1], numbers, np.array(w, float))
        self._model.run(self._model.enrich(examples._replace(from_stream=True), times))
        self._learned_naming |= _naming(rows[:1])
        taught = zip(numbers.tolist(), labels, w, strict=True)
        self._labels |= {number: label for number, label, weight in taught if weight > 0}
        if self._model.step // _STEPS_BETWEEN_WARNINGS > before // _STEPS_BETWEEN_WARNINGS:
            for warning in self._model.take_warnings():
                warnings.warn(_as_parameters(warning), stacklevel=3)

    def _number(self, labels: list[Label]) -> Ints:
        """Numbering adds a multiclass model's new classes, so it is tried on a copy first."""
        outputs = self._model.classes.outputs
        known = {label: outputs[number] for number, label in self._labels.items()}
        names = [known.get(label, label) for label in labels]
        if self._model.options.multiclass and not known.keys() >= set(labels):
            trial = Classes(self._model.options)
            trial.number_all(outputs)
            _refuse(trial.number_all(names)[1], len(labels))
        numbers, faults = self._model.number_labels(names)
        _refuse(faults, len(labels))
        return numbers

    def _pack(self, rows: list[Any]) -> tuple[Packed, Ints]:
        """The rows' features, and their times."""
        options = self._model.options
        features, times, untimed = take_times(options, [plain_features(x, options) for x in rows])
        dated, undated = add_calendar(options, features, times)
        packed = self._model.pack(dated)
        _refuse(packed.faults | undated | untimed, len(rows))
        return packed, times

    def _score(self, rows: list[Any]) -> Scores:
        return self._model.run(self._unlabelled(rows))

    def _unlabelled(self, rows: list[Any]) -> Examples:
        (packed, times), unlabelled = self._pack(rows), np.full(len(rows), UNLABELLED)
        if self._learned_naming and (other := _naming(rows[:1]) - self._learned_naming):
            warnings.warn(
                f"StreamSVM learned features {min(self._learned_naming)}, and these go "
                f"{min(other)}, so it knows none of them. Pass them as they were learned.",
                stacklevel=4,
            )
        examples = Examples(packed.data, packed.bounds[:-1], unlabelled, np.ones(len(rows)))
        return self._model.enrich(examples, times)

    def _predictions(self, rows: list[Any]) -> list[Label | None]:
        return list(map(self._sayable_labels().get, self._score(rows).classes.tolist()))

    def _sayable_labels(self) -> dict[int, Label]:
        """The labels that may be predicted: those taught, or all if the untaught ones are certain.

        A model that has seen only the label 1 cannot know whether the other is 0, -1 or False.
        """
        counts = self._model.learner.svm.classes.counts
        taught = {number: label for number, label in self._labels.items() if counts[number]}
        if taught and (self.classes or all(type(label) is bool for label in taught.values())):
            return self._labels
        return taught

    def _probabilities(self, rows: list[Any]) -> Floats:
        """[row, label]. The model calibrates its winner alone: the rest share what is left."""
        if not self._multiclass:
            positive = self._score(rows).probabilities
            return np.column_stack([1 - positive, positive])
        said = self._score(rows)
        numbers = np.array(list(self._labels), int)
        if len(numbers) < 2:
            return np.ones((len(rows), len(numbers)))
        won, chance = numbers == said.classes[:, None], said.probabilities[:, None]
        rivals = np.where(won, -np.inf, said.class_scores[:, numbers])
        shares = np.exp(rivals - rivals.max(axis=1, keepdims=True))
        return np.where(won, chance, (1 - chance) * shares / shares.sum(axis=1, keepdims=True))


def _naming(rows: list[Any]) -> frozenset[str]:
    """An array's columns are named 0, 1, 2 and so on, which its data frame's are not."""
    return frozenset(
        "by name"
        if hasattr(x, "items") and not all(str(key).isdigit() for key, _ in x.items())
        else "by position"
        for x in rows
        if not isinstance(x, dict) or x
    )


def _listed(values: Any) -> list[Any] | None:
    """A list, because river cannot clone a parameter that is an empty tuple."""
    if values is None:
        return None
    return [values] if isinstance(values, str) else list(values)


def _name(label: object) -> str:
    """A label as the command line spells it."""
    plain = plain_label(label)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def _refuse(faults: dict[int, Fault], rows: int) -> None:
    if faults:
        row = min(faults)
        place = f"row {row}: " if rows > 1 else ""
        raise ValueError(place + _as_parameters(faults[row].detail))


def _as_parameters(message: str) -> str:
    """The model's messages name flags. Here `--max-features` is `max_features`."""

    def parameter(flag: re.Match[str]) -> str:
        name = "lam" if flag[1] == "lambda" else flag[1].replace("-", "_")
        return f"`{name}`" if name in ModelOptions.__struct_fields__ else flag[0]

    return _FLAG.sub(parameter, message)
