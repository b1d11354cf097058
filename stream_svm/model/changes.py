"""What a stored model makes of a command whose options differ from its own."""

import re

import numpy as np

from stream_svm.compiled.arrays import Flags
from stream_svm.errors import Fatal
from stream_svm.features import derived
from stream_svm.features.tokens import CATEGORY, DIGITS, NUMBER, PAIR, WORD, hash_name
from stream_svm.features.walk import readings_of
from stream_svm.model.encoding.kinds import CROSS, GRID, KNOT, MAGNITUDE, OWN, STANDARD, TENANT
from stream_svm.model.settings import as_flag
from stream_svm.model.storage.names import TIMES
from stream_svm.model.storage.store import Store
from stream_svm.options import ModelOptions

_FIXED = ("lam", "classes", "multiclass", "max_features")
"""Another value would give every stored weight another meaning."""
_FREE = ("class_weight", "max_entities", "time_field", "timezone", "threshold", "flag_rate")
"""These may change at any restart. All the other options say how features are made."""
_NUMBERS = (NUMBER, STANDARD, KNOT, MAGNITUDE)
_READINGS = {
    **dict.fromkeys(_NUMBERS, (None, "numeric")),
    CATEGORY: (None, "categorical"),
    **dict.fromkeys((WORD, PAIR, DIGITS), ("text",)),
}
"""For each kind of row, the readings of its field that use it. None is by the value's type."""


def check_changes(stored: ModelOptions, given: ModelOptions, accept: bool) -> bool:
    """Refuse the changes that are impossible or not accepted. Return whether features change."""
    changed = [
        name
        for name in ModelOptions.__struct_fields__
        if name not in _FREE and _meaning(stored, name) != _meaning(given, name)
    ]
    for name in sorted(changed, key=lambda name: name not in _FIXED):
        if name in _FIXED or not accept:
            way = "" if name in _FIXED else "pass --accept-changes to keep what the change spares, "
            raise Fatal(
                f"the stored model was made with {as_flag(name, getattr(stored, name))}, but this "
                f"command has {as_flag(name, getattr(given, name))}. Give the model's own option, "
                f"{way}or start a new model (another --name, and no --warm-start)"
            )
    return bool(changed)


def _meaning(options: ModelOptions, name: str) -> object:
    value = getattr(options, name)
    return set(value) if isinstance(value, tuple) and name not in _FIXED else value


def unused_rows(store: Store, options: ModelOptions) -> Flags:
    """[row]: whether no example can reach it under these options."""
    kinds, readings = store.state.entries["kind"][: store.rows], readings_of(options)
    unused: Flags = np.isin(kinds, (TENANT, OWN)) & (not _has_tenants_of(store, options.per))
    unused |= (kinds == GRID) & (not options.interactions)
    for row in np.flatnonzero(kinds == CROSS).tolist():
        unused[row] = not any(_is_cross(store.name(row), cross) for cross in options.cross)
    entries = store.state.entries[: store.named_rows][["kind", "field_length"]].tolist()
    for row, (kind, length) in enumerate(entries[1:], 1):
        if kind not in _READINGS:
            continue
        name = store.name(row).encode()
        field = name[:length].decode(errors="ignore")
        if kind == CATEGORY and name[length : length + 1] == b":":  # A number among text.
            kind = WORD
        unread = _reading(field, readings) not in _READINGS[kind]
        unused[row] = (unread or field in options.per) and not _is_history(field, options)
    for row in np.flatnonzero(np.isin(kinds, (OWN, GRID)) & bool(options.ignore)).tolist():
        fields = (re.split("[=:]", part)[0] for part in store.name(row).split(TIMES))
        unused[row] |= any(
            _reading(field, readings) == "ignore" and not _is_history(field, options)
            for field in fields
        )
    return unused


def _has_tenants_of(store: Store, per: tuple[str, ...]) -> bool:
    return bool(per) and store.state.settings["per_key"][0] == hash_name(per[0])


def _is_cross(name: str, cross: str) -> bool:
    fields = sorted(cross.split(","))
    return bool(
        re.fullmatch(
            TIMES.join(f"{re.escape(field)}([.=:].*)?" for field in fields), name, re.DOTALL
        )
    )


def _reading(field: str, readings: dict[str, str]) -> str | None:
    """The longest path that an option names decides."""
    while field and field not in readings:
        field = field.rpartition(".")[0]
    return readings.get(field)


def _is_history(field: str, options: ModelOptions) -> bool:
    of_an_entity = field.startswith(tuple(f"{entity}." for entity in options.entity))
    return of_an_entity and field.rpartition(".")[2] in derived.NAMES
