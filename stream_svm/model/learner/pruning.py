"""Copies of a learner without some of its rows or classes. Nothing of those is left in them."""

import re

import numpy as np

from stream_svm.compiled.arrays import Flags, Ints
from stream_svm.features import derived
from stream_svm.features.tokens import CATEGORY, DIGITS, NUMBER, PAIR, WORD, hash_name
from stream_svm.features.walk import deciding_path, readings_of
from stream_svm.model.classes import Classes
from stream_svm.model.encoding.vocabulary import (
    CROSS,
    GRID,
    KNOT,
    MAGNITUDE,
    OWN,
    STANDARD,
    TENANT,
    TIMES,
)
from stream_svm.model.learner.learner import Learner
from stream_svm.model.storage.sections import Arrays
from stream_svm.options import ModelOptions

_BY_FEATURE = ("entries", "owners", "tenants", "moments", "squared_gradients", "weights")
"""The tables whose rows are the vocabulary's."""
_READINGS = {
    **dict.fromkeys((NUMBER, STANDARD, KNOT, MAGNITUDE), (None, "numeric")),
    CATEGORY: (None, "categorical"),
    **dict.fromkeys((WORD, PAIR, DIGITS), ("text",)),
}
"""For each kind of row, the readings of its field that use it. None is by the value's type."""


def without_rows(old: Learner, gone: Flags, options: ModelOptions, classes: Classes) -> Learner:
    """A copy without the `gone` rows. If `options` lack `--per`, every tenant's must be gone."""
    arrays, numbers = old.dump(whole=True), (np.cumsum(~gone) - 1).astype(np.uint32)
    for name in arrays.keys() & _BY_FEATURE:
        _keep(arrays, name, ~gone[arrays[f"{name}_rows"]])
        arrays[f"{name}_rows"] = numbers[arrays[f"{name}_rows"]]
    size = arrays["size"] = arrays["size"].copy()
    size["rows"], size["first_shared"] = np.count_nonzero(~gone), numbers[size["first_shared"]]
    if "entries" in arrays:
        arrays["names"] = names = old.vocabulary.copy_names(arrays["entries"])
        arrays["names_rows"], size["name_chunks"] = np.arange(len(names)), len(names)
    if "owners" in arrays:
        arrays["owners"] = owners = numbers[arrays["owners"]]
        arrays["tenants"]["rows"] = np.bincount(owners)[arrays["tenants_rows"]]
    return _loaded(arrays, options, classes)


def with_classes(old: Learner, numbers: Ints, options: ModelOptions, classes: Classes) -> Learner:
    """A multiclass learner's class i becomes `numbers[i]`, or is dropped if that is negative."""
    arrays, kept = old.dump(whole=True), numbers >= 0
    arrays["class_counts"] = np.zeros(len(classes.names))
    arrays["class_counts"][numbers[kept]] = old.svm.classes.counts[kept]
    outputs = arrays["weights_outputs"] = np.append(numbers, -1)[arrays["weights_outputs"]]
    _keep(arrays, "weights", outputs >= 0)
    return _loaded(arrays, options, classes)


def _keep(arrays: Arrays, table: str, kept: Flags) -> None:
    for name in arrays.keys() & {table, f"{table}_rows", f"{table}_outputs"}:
        arrays[name] = arrays[name][kept]


def _loaded(arrays: Arrays, options: ModelOptions, classes: Classes) -> Learner:
    """The kept examples name rows and classes by their old numbers, so they are left out."""
    learner = Learner(options, classes)
    learner.load({name: array for name, array in arrays.items() if not name.startswith("kept_")})
    return learner


def unused_rows(learner: Learner, options: ModelOptions) -> Flags:
    """[row]: whether no example can reach it under these options."""
    vocabulary, readings = learner.vocabulary, readings_of(options)
    entries = vocabulary.entries.rows[: vocabulary.rows]
    kinds, named = entries["kind"], vocabulary.named()
    same_tenants = learner.tenants.field["key"].tolist() == list(map(hash_name, options.per))
    unused: Flags = np.isin(kinds, (TENANT, OWN)) & (not same_tenants)
    unused |= (kinds == GRID) & (not options.interactions)
    for row in np.flatnonzero(kinds == CROSS).tolist():
        unused[row] = not any(_is_cross(vocabulary.name(row), cross) for cross in options.cross)
    columns = named, kinds[named], entries["field_length"][named]
    for row, kind, length in zip(*(column.tolist() for column in columns), strict=True):
        if kind not in _READINGS:
            continue
        name = vocabulary.name(row).encode()
        field = name[:length].decode(errors="ignore")
        if kind == CATEGORY and name[length : length + 1] == b":":  # A number among text.
            kind = WORD
        unread = readings.get(deciding_path(field, readings)) not in _READINGS[kind]
        unused[row] = (unread or field in options.per) and not _is_history(field, options)
    for row in np.flatnonzero(np.isin(kinds, (OWN, GRID)) & bool(options.ignore)).tolist():
        fields = (re.split("[=:]", part)[0] for part in vocabulary.name(row).split(TIMES))
        unused[row] |= any(
            readings.get(deciding_path(field, readings)) == "ignore"
            and not _is_history(field, options)
            for field in fields
        )
    return unused


def _is_cross(name: str, cross: str) -> bool:
    fields = sorted(cross.split(","))
    return bool(
        re.fullmatch(
            TIMES.join(f"{re.escape(field)}([.=:].*)?" for field in fields), name, re.DOTALL
        )
    )


def _is_history(field: str, options: ModelOptions) -> bool:
    of_an_entity = field.startswith(tuple(f"{entity}." for entity in options.entity))
    return of_an_entity and field.rpartition(".")[2] in derived.NAMES
