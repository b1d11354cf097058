"""Takes one decoded record apart. This is the definition that the quick path must agree with."""

import math
from typing import Any, NamedTuple

from stream_svm.errors import Reason
from stream_svm.limits import MAX_ID_LENGTH, MAX_LABEL_LENGTH, MAX_WEIGHT
from stream_svm.messages.faults import Unusable, kind_of, quote
from stream_svm.options import Fields

Id = str | int | None
Path = tuple[str, ...]

SMALLEST_INT, LARGEST_INT = -(2**63), 2**63 - 1


class Parts(NamedTuple):
    id: Id
    features: Any
    label: object
    weight: float | None


def split_path(dotted: str) -> Path:
    return () if dotted == "." else tuple(dotted.split("."))


def locate(record: object, path: Path) -> tuple[dict[str, Any], str] | None:
    """The object that holds a path's value, and its key there. A key may itself contain dots."""
    if type(record) is not dict:
        return None
    for length in range(len(path), 0, -1):
        key = ".".join(path[:length])
        if key not in record:
            continue
        if length == len(path):
            return record, key
        if found := locate(record[key], path[length:]):
            return found
    return None


class Splitter:
    """Finds and checks the parts of a record, which it consumes."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._features = split_path(fields.features)
        self._scalars = [split_path(path) for path in (fields.id, fields.label, fields.weight)]
        self._shared = any(path[: len(self._features)] == self._features for path in self._scalars)

    def split(self, record: dict[str, Any]) -> Parts:
        id_, label, weight = self._take_scalars(record)
        return Parts(
            checked_id(id_, f"the id in {quote(self._fields.id)}"),
            self._find_features(record),
            self._checked_label(label),
            self._checked_weight(weight),
        )

    def _take_scalars(self, record: dict[str, Any]) -> list[Any]:
        """Removes the id, the label and the weight, so that none can be learned as a feature."""
        values = [
            place[0][place[1]] if (place := locate(record, p)) else None for p in self._scalars
        ]
        for path in self._scalars:
            while place := locate(record, path):
                del place[0][place[1]]
                self._prune(record, path[:-1])
        return values

    def _prune(self, record: dict[str, Any], path: Path) -> None:
        """Drops objects among the features that held nothing but an id, a label or a weight."""
        while len(path) > len(self._features):
            if (place := locate(record, path)) and place[0][place[1]] == {}:
                del place[0][place[1]]
            path = path[:-1]

    def _find_features(self, record: dict[str, Any]) -> object:
        features: object = record
        if self._features:
            place = locate(record, self._features)
            features = place[0][place[1]] if place else None
        if features is None or (self._shared and features == {}):
            return None
        if not isinstance(features, dict | list):
            name = quote(self._fields.features)
            raise Unusable(
                Reason.BAD_FEATURE,
                f"{name} is {kind_of(features)}, but features are an object or a list of numbers",
            )
        return features

    def _checked_label(self, label: object) -> object:
        if isinstance(label, str):
            problem = _text_problem(label, MAX_LABEL_LENGTH)
        elif isinstance(label, float):
            problem = None if math.isfinite(label) else "is not a finite number"
        elif isinstance(label, int):
            return (
                label if SMALLEST_INT <= label <= LARGEST_INT else self._checked_label(str(label))
            )
        else:
            problem = None if label is None else f"is {kind_of(label)}, not one of the --classes"
        if problem:
            name = quote(self._fields.label)
            raise Unusable(Reason.LABEL_NOT_IN_CLASSES, f"the label in {name} {problem}")
        return label

    def _checked_weight(self, weight: object) -> float | None:
        if weight is None:
            return None
        if isinstance(weight, bool) or not isinstance(weight, int | float):
            problem = f"is {kind_of(weight)}, not a number"
        elif 0 <= weight <= MAX_WEIGHT:
            return float(weight)
        else:
            problem = f"is not a number from 0 to {MAX_WEIGHT:,.0f}"
        name = quote(self._fields.weight)
        raise Unusable(Reason.BAD_WEIGHT, f"the weight in {name} {problem} (see --weight-field)")


def checked_id(id_: object, subject: str) -> Id:
    """An id that JSON and MessagePack can both hold. An integer past 64 bits becomes its digits."""
    if id_ is None:
        return None
    if isinstance(id_, bytes):
        id_ = "0x" + id_.hex()
    if isinstance(id_, int) and not isinstance(id_, bool):
        if SMALLEST_INT <= id_ <= LARGEST_INT:
            return id_
        id_ = str(id_)
    if not isinstance(id_, str):
        kind = "a floating-point number" if isinstance(id_, float) else kind_of(id_)
        raise Unusable(Reason.BAD_ID, f"{subject} is {kind}, not a string or an integer")
    if problem := _text_problem(id_, MAX_ID_LENGTH):
        raise Unusable(Reason.BAD_ID, f"{subject} {problem}")
    return id_


def _text_problem(text: str, longest: int) -> str | None:
    if len(text) > longest:
        return f"has {len(text):,} characters; the limit is {longest:,}"
    try:
        text.encode()
    except UnicodeEncodeError:
        return "has half of a surrogate pair"
    return None
