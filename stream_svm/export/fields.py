"""Sorts a model's rows by the field they come from, and refuses what ONNX cannot express.

Only the options and kinds of term listed here are let through, so a new one is refused by name
until the graph has been taught it.
"""

import logging
import re
from collections import defaultdict
from typing import NamedTuple

from stream_svm.errors import Fatal
from stream_svm.features.tokens import CATEGORY, MAX_NAME_BYTES, NUMBER
from stream_svm.model import Model
from stream_svm.model.changes import as_flag
from stream_svm.model.encoding.terms import part_of
from stream_svm.model.encoding.vocabulary import KNOT, MAGNITUDE, STANDARD
from stream_svm.options import DECISION_OPTIONS, ModelOptions
from stream_svm.spelling import spellings_of

logger = logging.getLogger(__name__)

_EXPRESSED = {"lam", "classes", "multiclass", "categorical", "numeric", "ignore"}
_NOT_IN_THE_SCORE = {"class_weight", "max_features", "max_entities", "timezone"}
_NOT_IN_THE_SCORE |= {*DECISION_OPTIONS, "legacy_input", "known_numbers", "known_categories"}
_POSITION = re.compile(r"(?:(.*)\.)?(0|[1-9][0-9]*)", re.DOTALL)
_FLOAT_BITS = re.compile(r"-?#[0-9]{15,}")
_WHOLE_LIST = "features"
"""The name of the input when the features are one list."""


class Number(NamedTuple):
    """The row of a number, and those of the terms derived from it, by their kind and part."""

    row: int
    derived: dict[tuple[int, int], int]


class ModelInputs(NamedTuple):
    numbers: dict[str, list[Number | None]]
    """One for a number, and more for a vector. A position that never had a value is None."""
    categories: dict[str, dict[str, int]]
    """The row of each value."""


def fields_of(model: Model) -> ModelInputs:
    _check_options(model.options)
    vocabulary = model.learner.vocabulary
    if vocabulary.shared:
        raise _refusal(
            f"hashed features: the model reached --max-features {model.options.max_features}, "
            "or its bound in bytes"
        )
    numbers: dict[str, Number] = {}
    categories: dict[str, dict[str, int]] = defaultdict(dict)
    derived = []
    entries = vocabulary.entries.rows[: vocabulary.rows]
    columns = entries[["kind", "length", "field_length"]].tolist()
    for row, (kind, length, field_length) in enumerate(columns[1:], start=1):
        name = vocabulary.name(row)
        field = name.encode()[:field_length].decode(errors="ignore")
        if length == MAX_NAME_BYTES:
            raise _refusal(f"the field {field!r}: a name and value pass {length - 1} bytes")
        if kind == NUMBER:
            numbers[name] = Number(row, {})
        elif kind in (STANDARD, KNOT, MAGNITUDE):
            derived.append((name, kind, row))
        elif kind == CATEGORY:
            categories[field][name[len(field) + 1 :]] = row
        else:
            raise _refusal(f"the feature {name!r}, which is neither a number nor a category")
    keys = entries["key"].tolist()
    for name, kind, row in derived:
        number = numbers[name]
        number.derived[kind, part_of(keys[row], keys[number.row])] = row
    fields = ModelInputs(_with_vectors(numbers), dict(categories))
    _check_fields(fields)
    for values in () if model.options.legacy_input else fields.categories.values():
        values |= {other: row for value, row in values.items() for other in spellings_of(value)}
    return fields


def _check_options(options: ModelOptions) -> None:
    allowed, default = _EXPRESSED | _NOT_IN_THE_SCORE, ModelOptions()
    if options.time_field in options.ignore:
        allowed.add("time_field")
    refused = [
        as_flag(name, getattr(options, name)) + (" (its hour and weekday)" * (name == "time_field"))
        for name in options.__struct_fields__
        if name not in allowed and getattr(options, name) != getattr(default, name)
    ]
    if refused:
        raise _refusal(" or ".join(refused))


def _check_fields(fields: ModelInputs) -> None:
    if not fields.numbers and not fields.categories:
        raise _refusal("a model that has learned no feature yet")
    for field, values in fields.categories.items():
        if field in fields.numbers:
            raise _refusal(
                f"the field {field!r}, which held both numbers and strings: an input has one "
                "type, which --numeric or --categorical would give it"
            )
        if any(map(_FLOAT_BITS.fullmatch, values)):
            raise _refusal(f"the field {field!r}: a category is a number too long to spell")
        if values.pop("", None):
            logger.warning(
                "The model tells an empty %r from a missing one. To ONNX, empty is missing.", field
            )


def _refusal(what: str) -> Fatal:
    return Fatal(f"ONNX cannot express {what}. A model file (--to model.json) holds any model.")


def _with_vectors(numbers: dict[str, Number]) -> dict[str, list[Number | None]]:
    """Gather `v.0`, `v.1` and so on into `v`, if they start at 0 and fill most positions.

    A model does not record which fields were lists, and `pm2.5` must stay a number.
    """
    places = {name: _POSITION.fullmatch(name) for name in numbers}
    lists: dict[str, dict[int, str]] = defaultdict(dict)
    for name, place in places.items():
        if place:
            lists[place[1]][int(place[2])] = name
    inputs: dict[str, list[Number | None]] = {name: [number] for name, number in numbers.items()}
    for path, members in lists.items():
        name, length = path or _WHOLE_LIST, max(members) + 1
        alone = bool(path) or len(members) == len(numbers)
        if 0 in members and len(members) > length / 2 and alone and name not in inputs:
            inputs[name] = [
                inputs.pop(members[i])[0] if i in members else None for i in range(length)
            ]
    return inputs
