"""Which fields a model has learned as numbers, and which as categories.

A model that is loaded from a file goes on reading them so, whatever a column looks like and
whichever type another source gives the field.
"""

import os
import re
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stream_svm.features.tokens import CATEGORY, NUMBER
from stream_svm.features.walk import readings_of
from stream_svm.limits import MAX_KNOWN_FIELDS
from stream_svm.messages.faults import quote
from stream_svm.model import Model
from stream_svm.model.file import load

_SPELLS_A_NUMBER = re.compile(rb"=-?[0-9.]+").fullmatch

_FIRST_ROWS = 10_000


def load_with_known_fields(path: str | os.PathLike[str]) -> Model:
    model = load(path)
    declared = readings_of(model.options)
    numbers, categories = (
        {field: rests for field, rests in _learned(model, kind).items() if field not in declared}
        for kind in (NUMBER, CATEGORY)
    )
    for field in numbers.keys() & categories.keys():
        if not any(map(_SPELLS_A_NUMBER, categories[field])):  # They are words among numbers.
            del categories[field]
    model.options = replace(
        model.options,
        known_numbers=tuple(numbers)[:MAX_KNOWN_FIELDS],
        known_categories=tuple(categories)[:MAX_KNOWN_FIELDS],
    )
    return Model.from_snapshot(model.snapshot())  # Its parts are made anew, with those options.


def near_twins(model: Model) -> Iterator[str]:
    """A warning for each field with two categories that a person would take for one word."""
    for field, rests in _learned(model, CATEGORY, _FIRST_ROWS).items():
        first_of: dict[str, str] = {}
        for value in (rest[1:].decode(errors="ignore") for rest in rests):
            word = value.casefold().removesuffix(".")
            if len(word) > 2 and (first := first_of.setdefault(word, value)) != value:
                yield (
                    f"field {quote(field)} has both {quote(first)} and {quote(value)}, which are "
                    "different categories; if they mean the same, spell them alike"
                )
                break


def _learned(model: Model, kind: int, most_rows: int | None = None) -> dict[str, list[bytes]]:
    """For each field that gave tokens of this kind, what follows the field in their names."""
    vocabulary = model.learner.vocabulary
    entries = vocabulary.entries.rows[vocabulary.named()[:most_rows]]
    entries = entries[entries["kind"] == kind]
    letters = vocabulary.names.rows.tobytes()
    starts = entries["chunk"].astype(np.int64) * vocabulary.names.rows.shape[1]
    bounds = starts, starts + entries["field_length"], starts + entries["length"]
    fields: dict[str, list[bytes]] = {}
    for start, middle, end in np.column_stack(bounds).tolist():
        field = letters[start:middle].decode(errors="ignore")
        fields.setdefault(field, []).append(letters[middle:end])
    return fields
