"""Takes one decoded record apart. This is the definition that the quick path must agree with."""

import math
from typing import Any, NamedTuple

from stream_svm.errors import Reason
from stream_svm.limits import MAX_ID_LENGTH, MAX_LABEL_LENGTH, MAX_WEIGHT
from stream_svm.messages.faults import Unusable, kind_of, quote
from stream_svm.options import Fields

Id = str | int | None
Record = dict[str, Any]

SMALLEST_INT, LARGEST_INT = -(2**63), 2**63 - 1
DELETED = "__deleted"
"""The field that Debezium's ExtractNewRecordState adds to a flattened row."""


class Parts(NamedTuple):
    id: Id
    features: Any
    label: object
    weight: float | None
    time: object


def locate(record: object, path: str) -> tuple[Record, str] | None:
    """The object that holds a dotted path's value, and its key there.

    A key may itself contain dots. The longest one that leads to a value wins.
    """
    if type(record) is not dict:
        return None
    if path in record:
        return record, path
    dot = len(path)
    while (dot := path.rfind(".", 0, dot)) >= 0:
        if place := locate(record.get(path[:dot]), path[dot + 1 :]):
            return place
    return None


def lookup(record: Record, path: str) -> Any:
    if path == ".":
        return record
    place = locate(record, path)
    return place[0][place[1]] if place else None


def is_among(path: str, features: str) -> bool:
    """Whether a path leads into the object that holds the features."""
    return features == "." or path.startswith(features + ".")


class Splitter:
    """Finds and checks the parts of a record, which it consumes."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._id_subject = f"the id in {quote(fields.id)}"
        scalars = (fields.id, fields.label, fields.weight, *filter(None, [fields.time]))
        self._among = [path for path in scalars if is_among(path, fields.features)]

    def split(self, record: Record) -> Parts | None:
        """None for a record that only says that a row was deleted."""
        fields = self._fields
        id_, label = lookup(record, fields.id), lookup(record, fields.label)
        weight, features = lookup(record, fields.weight), lookup(record, fields.features)
        time = lookup(record, fields.time)
        if features is None and label is None and _is_deletion(record):
            return None
        if self._among and type(features) is dict:
            if features.pop(DELETED, None) in (True, "true"):
                return None
            for path in self._among:
                self._remove(record, path)
            features = features or None
        self._check_features(features, label)
        return Parts(
            checked_id(id_, self._id_subject),
            features,
            self._checked_label(label),
            self._checked_weight(weight),
            time,
        )

    def _remove(self, record: Record, path: str) -> None:
        """Takes a value out of the features, with any objects that held nothing else."""
        while place := locate(record, path):
            del place[0][place[1]]
        while (path := path.rpartition(".")[0]) and is_among(path, self._fields.features):
            if (place := locate(record, path)) and place[0][place[1]] == {}:
                del place[0][place[1]]

    def _check_features(self, features: object, label: object) -> None:
        if isinstance(features, dict | list) or (features is None and label is not None):
            return
        name = quote(self._fields.features)
        if features is None:
            raise Unusable(
                Reason.NO_FEATURES,
                f"no features in {name} and no label; if they are elsewhere, "
                "set --features-field ('.' for a flat record)",
            )
        raise Unusable(
            Reason.BAD_FEATURE,
            f"{name} is {kind_of(features)}, but features are an object or a list of numbers",
        )

    def _checked_label(self, label: object) -> object:
        if label is None:
            return None
        if isinstance(label, int):
            problem = None if SMALLEST_INT <= label <= LARGEST_INT else "does not fit in 64 bits"
        elif isinstance(label, float):
            problem = None if math.isfinite(label) else "is not a finite number"
        elif isinstance(label, str):
            problem = _text_problem(label, MAX_LABEL_LENGTH)
        else:
            problem = f"is {kind_of(label)}, which cannot be one of the --classes"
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
    if type(id_) is int:
        if SMALLEST_INT <= id_ <= LARGEST_INT:
            return id_
        id_ = str(id_)
    elif type(id_) is bytes:
        id_ = "0x" + id_.hex()
    elif type(id_) is not str:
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


def _is_deletion(record: Record) -> bool:
    """Connect's wrapped tombstone, or Debezium's delete, truncate or logical message."""
    event = record.get("payload", record)
    if event is None:
        return "schema" in record
    return (
        type(event) is dict
        and event.get("op") in ("d", "t", "m")
        and ("before" in event or "source" in event)
    )
