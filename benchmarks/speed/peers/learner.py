"""river's running scaler and hinge loss, called directly, which is faster than its pipelines."""

import re
from typing import Any

from river import linear_model, optim, preprocessing

Features = dict[str, Any]
_words = re.compile(r"\w+").findall


class Learner:
    def __init__(self, kind: str) -> None:
        self._scaler = preprocessing.StandardScaler()
        # A vector of unit length needs no scaler, which is river's slowest part, but longer steps.
        optimizer = optim.SGD(0.5) if kind == "vector" else None
        self._model = linear_model.LogisticRegression(optimizer, loss=optim.losses.Hinge())
        self._prepare = {
            "numeric": self._scale,
            "mixed": self._encode,
            "text": _tokenise,
            "vector": _number,
        }[kind]
        self._waiting: dict[str, Features] = {}

    def handle(self, id: str, features: Features | None, label: int | None) -> Features | None:
        """Scores, then learns. Returns the prediction to publish: none for a late label."""
        if features is None:
            self._model.learn_one(self._waiting.pop(id), label)
            return None
        x = self._prepare(features)
        probability = self._model.predict_proba_one(x)[True]
        if label is None:
            self._waiting[id] = x
        else:
            self._model.learn_one(x, label)
        return {"id": id, "prediction": 1 if probability > 0.5 else -1, "probability": probability}

    def _scale(self, numbers: Features) -> Features:
        self._scaler.learn_one(numbers)
        return self._scaler.transform_one(numbers)

    def _encode(self, features: Features) -> Features:
        numbers, categories = {}, {}
        for name, value in features.items():
            if type(value) is str:
                categories[f"{name}={value}"] = 1.0
            elif value is not None:
                numbers[name] = value
        categories.update(self._scale(numbers))
        return categories


def _number(features: Features) -> dict[int, float]:
    return dict(enumerate(features["embedding"]))


def _tokenise(features: Features) -> Features:
    return dict.fromkeys(_words(features["text"].lower()), 1.0)
